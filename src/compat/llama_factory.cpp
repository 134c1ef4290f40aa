#include <algorithm>

#include "base/text.h"
#include "compat/tools.h"

namespace keel {
namespace {

void read_frozen_parts(Section& file, bool uses_lora) {
  // Nothing but such keys tells that the model has a projector.
  const bool has_towers =
      file.has("freeze_vision_tower freeze_language_model media_dir image_max_pixels video_max_pixels");
  if (has_towers && !file.has("freeze_multi_modal_projector"))
    file.draft().set_default("model.freeze", "projector", file.file());
  if (const auto tower = file.take("freeze_vision_tower"); tower && !tower->flag()) {
    if (uses_lora) {
      throw tower->refuse(
          "keel adapts a tower only by name. Remove it, and add a name like `*tower*q_proj` to lora_target.");
    }
    file.draft().set("model.trainable", Node::list({Node::string("*"), Node::string("tower")}), *tower);
  }
  Node frozen = Node::list();
  std::optional<Value> last;
  for (const auto& [name, part] :
       {std::pair{"freeze_multi_modal_projector", "projector"}, {"freeze_language_model", "language_model"}}) {
    const std::optional<Value> value = file.take_if_true(name);
    if (!value) continue;
    frozen.items.push_back(Node::string(part));
    last = value;
  }
  if (last && !file.has("freeze_multi_modal_projector")) frozen.items.push_back(Node::string("projector"));
  if (last) file.draft().set("model.freeze", frozen, *last);
}

Node list_of(const Value& names) {
  Node list = Node::list();
  std::ranges::transform(names.items(), std::back_inserter(list.items), Node::string);
  return list;
}

void read_lora(Section& file) {
  Draft& draft = file.draft();
  const std::optional<Value> rank = file.copy("lora_rank", "lora.rank", "8");
  file.copy("lora_alpha", "lora.alpha", std::to_string(2 * (rank ? rank->integer(1) : 8)).c_str());
  file.copy("lora_dropout", "lora.dropout");
  file.copy("use_rslora", "lora.rank_stabilised");
  if (const auto targets = file.take("lora_target")) draft.set("lora.targets", list_of(*targets), *targets);
  if (const auto modules = file.take("additional_target")) draft.set("model.trainable", list_of(*modules), *modules);
  file.refuse("use_dora pissa_init pissa_convert loraplus_lr_ratio", "such variant of LoRA");
  file.idle("loraplus_* pissa_*", "that variant of LoRA is off");
  file.idle("create_new_adapter", "the adapter is always new");
}

void read_method(Section& file) {
  Draft& draft = file.draft();
  // It adds a balance loss only if it is given a weight for one.
  if (!file.copy("moe_aux_loss_coef", "model.config.router_aux_loss_coef"))
    draft.set_default("model.balance_loss", "0", file.file());
  const std::optional<Value> type = file.take("finetuning_type");
  if (type && !is_among(type->word(), "full lora"))
    throw type->refuse("keel knows only full and lora. Choose one of those.");
  const bool uses_lora = !type || type->word() == "lora";
  read_frozen_parts(file, uses_lora);
  if (uses_lora) read_lora(file);
  file.idle("lora_* loraplus_* use_rslora use_dora pissa_* additional_target create_new_adapter freeze_*",
            "all weights are trained");
  file.refuse("adapter_name_or_path", "loading of adapters; merge it into the model first");
  file.refuse("quantization_bit", "quantised training");
  file.refuse("use_galore use_apollo use_badam use_adam_mini", "such optimizer");
  file.refuse("use_llama_pro mixture_of_depths shift_attn use_dft_loss", "such method");
  file.refuse("rope_scaling", "key for that; set rope_scaling under model.config");
  file.refuse("resize_vocab add_tokens add_special_tokens new_special_tokens split_special_tokens",
              "changes to the vocabulary");
  file.refuse("early_stopping_steps", "early stopping");
  if (const auto scratch = file.take_if_true("train_from_scratch")) draft.set("model.init", "random", *scratch);
  if (const auto pure = file.take_if_true("pure_bf16")) draft.set("train.precision", "bf16", *pure);
  if (const auto off = file.take_if_true("disable_gradient_checkpointing")) draft.set("memory.recompute", "none", *off);
  draft.set_default("memory.recompute", "full", file.file());
}

void read_template(Section& file) {
  Draft& draft = file.draft();
  file.copy("default_system", "data.system");
  file.copy("train_on_prompt", "data.train_on_prompt");
  file.copy("mask_history", "data.last_answer_only");
  draft.set_default("data.truncate", "turns", file.file());
  const std::optional<Value> name = file.take("template");
  if (!name) return;
  const std::map<std::string, std::string> templates{
      {"default", "default"}, {"chatml", "chatml"}, {"qwen", "qwen"},     {"qwen3_nothink", "chatml"},
      {"qwen3", "auto"},      {"smollm2", "auto"},  {"llama2", "llama2"}, {"llama3", "llama3"},
      {"mistral", "mistral"}, {"vicuna", "vicuna"}, {"llava", "vicuna"},  {"video_llava", "vicuna"}};
  if (name->word().ends_with("llava") && !file.has("freeze_multi_modal_projector"))
    draft.set_default("model.freeze", "projector", file.file());
  if (templates.contains(name->word())) return draft.set("data.template", templates.at(name->word()), *name);
  draft.add_gap(
      "data.template",
      name->refuse(
              "keel has no such template. Add data.template=auto for the model's own, or write it under data.template.")
          .what());
}

void read_datasets(Section& file, bool is_pretraining) {
  Draft& draft = file.draft();
  const std::optional<Value> folder = file.take("dataset_dir");
  const std::optional<Value> limit = file.take("max_samples");
  const std::optional<Value> strategy = file.take("mix_strategy");
  const bool interleaves = strategy && strategy->word() != "concat";
  if (interleaves && !is_among(strategy->word(), "interleave_under interleave_over"))
    throw strategy->refuse("it must be concat, interleave_under or interleave_over.");
  if (interleaves) {
    draft.remark(strategy->origin() +
                 ": an epoch of a mixture is as many samples as its datasets hold together. For LLaMA-Factory's "
                 "length, set max_steps.");
  }
  if (!interleaves) file.idle("interleave_probs", "mix_strategy is concat");
  const std::optional<Value> weights = file.take("interleave_probs");
  for (const auto& [name, key] : {std::pair{"dataset", "data.train"}, {"eval_dataset", "data.eval"}}) {
    const std::optional<Value> names = file.take(name);
    std::optional<Node> sources =
        names ? look_up_datasets(*names, key, folder ? folder->text() : "data", is_pretraining, file) : std::nullopt;
    if (!sources) continue;
    const bool is_mixed = interleaves && names->node.key == "dataset";
    if (is_mixed && weights && weights->items().size() != sources->items.size())
      throw weights->refuse("it needs one number for each dataset.");
    for (std::size_t i = 0; i < sources->items.size(); ++i) {
      Node& source = sources->items[i];
      const Node* own_limit = source.find("max_samples");
      if (limit &&
          (own_limit == nullptr || Value{*own_limit, "num_samples", names->place}.integer(1) > limit->integer(1)))
        source.set("max_samples", limit->node);
      if (is_mixed) source.set("weight", Node::scalar(weights ? weights->items()[i] : "1"));
    }
    draft.set(key, *sources, *names);
  }
  if (const auto size = file.take("val_size"); size && !size->is_off()) draft.set("data.eval_size", size->node, *size);
}

void read_packing(Section& file, bool is_pretraining) {
  Draft& draft = file.draft();
  file.copy("cutoff_len", "data.seq_length", "2048");
  const std::optional<Value> neat = file.take_if_true("neat_packing");
  if (neat) draft.set("data.isolate_documents", "true", *neat);
  const std::optional<Value> packing = file.take("packing");
  if (neat || packing) draft.set("data.pack", neat || packing->flag() ? "true" : "false", neat ? *neat : *packing);
  draft.set_default("data.pack", is_pretraining ? "true" : "false", file.file());
  if (!is_pretraining && (neat || (packing && packing->flag())))
    draft.set_default("data.pack_whole", "true", file.file());
  if (const auto ordered = file.take_if_true("disable_shuffling")) draft.set("data.shuffle", "false", *ordered);
}

}  // namespace

bool is_llama_factorys(const Section& file) {
  return file.has("stage finetuning_type dataset dataset_dir template cutoff_len");
}

void import_llama_factory(Section& file) {
  const std::optional<Value> stage = file.take("stage");
  if (stage && !is_among(stage->word(), "pt sft"))
    throw stage->refuse("keel has only the stages pt and sft. Choose one of those.");
  const bool is_pretraining = stage && stage->word() == "pt";
  read_method(file);
  if (is_pretraining)
    file.idle("template default_system train_on_prompt mask_history", "pre-training uses no template");
  if (!is_pretraining) read_template(file);
  read_datasets(file, is_pretraining);
  read_packing(file, is_pretraining);
  file.copy("plot_loss", "output.plot");
  file.refuse_unless("ignore_pad_token_for_loss", "true", "loss on padding");
  file.refuse("tokenized_path", "reader for LLaMA-Factory's cache");
  file.idle(
      "flash_attn use_unsloth* enable_liger_kernel use_reentrant_gc upcast_* buffer_size data_shared_file_system "
      "infer_* quantization_* double_quantization",
      tuning_reason);
  file.idle("use_swanlab swanlab_* compute_accuracy print_param_status eval_on_each_dataset", logging_reason);
  file.idle("hf_hub_token ms_hub_token om_hub_token", "keel loads models itself, following HF_HOME and HF_TOKEN");
  file.refuse_unless("enable_thinking", "true", "way to leave the empty reasoning block unlabelled");
  file.refuse("use_kt visual_inputs", "such method");
  if (const auto folder = file.take("media_dir")) {
    for (const char* key : {"data.image_dir", "data.video_dir"}) file.draft().set(key, folder->node, *folder);
  }
  file.idle("image_* video_*", "the model's own processor settles the size and the frames");
  file.idle("audio_* tool_format pref_* galore_* apollo_* badam_*",
            "they serve sound, tools, or other stages and optimizers");
  file.idle(
      "max_length max_new_tokens temperature top_p top_k do_sample num_beams eval_num_beams repetition_penalty "
      "length_penalty",
      "nothing is generated");
  file.idle("offload_folder resources_per_worker placement_strategy", tuning_reason);
}

}  // namespace keel
