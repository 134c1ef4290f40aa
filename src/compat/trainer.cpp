#include "base/text.h"
#include "compat/tools.h"
#include "config/scalars.h"

namespace keel {
namespace {

void read_length(Section& file) {
  Draft& draft = file.draft();
  file.copy("per_device_train_batch_size per_gpu_train_batch_size", "train.micro_batch", "8");
  file.copy("gradient_accumulation_steps", "train.accumulation", "1");
  if (const auto steps = file.take("max_steps"); steps && steps->integer(-1) > 0) {
    draft.set("train.steps", steps->node, *steps);
    file.idle("num_train_epochs", "max_steps takes its place");
  } else {
    file.copy("num_train_epochs", "train.epochs", "3");
  }
  file.copy("seed", "train.seed", "42");
  file.refuse_unless("do_train", "true", "run without training in this command; `keel eval` evaluates");
  file.refuse("auto_find_batch_size", "search for a batch size");
  file.refuse("dataloader_drop_last", "dropping of an epoch's last batch");
}

/// keel's name for Trainer's `optim`.
std::string optimizer_named(const Value& optim) {
  std::string name = optim.word();
  if (is_among(name, "sgd lomo adalomo")) return name;
  if (is_among(name, "lion_32bit paged_lion_32bit")) return "lion";
  if (is_among(name, "adamw_hf adamw_torch adamw_torch_fused adamw_torch_npu_fused adamw_apex_fused paged_adamw_32bit"))
    return "adamw";
  throw optim.refuse(
      "keel has no such optimizer. Choose adamw_torch, sgd, lion_32bit, lomo or adalomo. To halve the moments' memory, "
      "add optimizer.state=bf16.");
}

void read_optimizer(Section& file) {
  Draft& draft = file.draft();
  std::string name = "adamw";
  if (const auto muon = file.take_if_true("use_muon")) {
    draft.set("optimizer.name", name = "muon", *muon);
    draft.set("optimizer.decay_all", "true", *muon);
    file.idle("optim", "use_muon takes its place");
  } else if (const auto optim = file.take("optim")) {
    draft.set("optimizer.name", name = optimizer_named(*optim), *optim);
  }
  draft.set_default("optimizer.name", "adamw", file.file());
  file.copy("learning_rate", "optimizer.lr", "5e-5");
  file.copy("weight_decay", "optimizer.weight_decay", "0");
  // Trainer's clipping comes after LOMO has used the gradients, so its default has no effect there.
  file.copy("max_grad_norm", "optimizer.clip", is_among(name, "lomo adalomo") ? "0" : "1.0");
  if (is_among(name, "adamw muon lion")) import_betas(file);
  if (is_among(name, "adamw muon")) file.copy("adam_epsilon", "optimizer.eps", "1e-8");
  file.idle("adam_beta1 adam_beta2 adam_epsilon", "the optimizer is " + name);
  file.refuse("adafactor optim_args optim_target_modules", "such optimizer setting");
  file.refuse("label_smoothing_factor", "label smoothing");
  file.refuse("neftune_noise_alpha", "NEFTune");
}

void read_schedule_arguments(Section arguments, const std::string& type) {
  Draft& draft = arguments.draft();
  if (type == "cosine_with_restarts") arguments.copy("num_cycles", "schedule.cycles");
  arguments.refuse_unless("num_cycles", "0.5", "cosine of another length than half a wave");
  if (type == "polynomial") {
    arguments.copy("power", "schedule.power");
    arguments.copy("lr_end", "schedule.min_lr", "1e-7");
  }
  if (type == "inverse_sqrt") {
    const bool warms_up =
        draft.stated("schedule.warmup") != nullptr || draft.stated("schedule.warmup_ratio") != nullptr;
    arguments.copy("timescale", "schedule.timescale", warms_up ? nullptr : "10000");
  }
  if (type == "cosine_with_min_lr") {
    const std::optional<Value> share = arguments.take("min_lr_rate");
    if (share.has_value() == arguments.copy("min_lr", "schedule.min_lr").has_value()) {
      throw bad_input("{}: cosine_with_min_lr needs either min_lr or min_lr_rate in lr_scheduler_kwargs. Give one.",
                      draft.stated("schedule.kind")->origin);
    }
    if (share) set_share_of_rate(draft, "schedule.min_lr", share->real(), share->origin());
  }
  arguments.finish("that schedule");
}

void read_schedule(Section& file) {
  Draft& draft = file.draft();
  if (draft.deepspeed_schedules)
    file.idle("lr_scheduler_type lr_scheduler_kwargs", "DeepSpeed's scheduler takes their place");
  const std::optional<Value> given = file.take("lr_scheduler_type");
  const std::string type = given ? given->word() : "linear";
  if (type == "constant") file.idle("warmup_steps warmup_ratio", "the `constant` schedule has no warm-up");
  // From transformers 5, warmup_steps below 1 is a ratio.
  if (const auto steps = file.take("warmup_steps"); steps && !steps->is_off()) {
    draft.set(steps->real() < 1 ? "schedule.warmup_ratio" : "schedule.warmup", steps->node, *steps);
    file.idle("warmup_ratio", "warmup_steps takes its place");
  }
  if (const auto ratio = file.take("warmup_ratio"); ratio && !ratio->is_off())
    draft.set("schedule.warmup_ratio", ratio->node, *ratio);
  if (!given) return draft.set_default("schedule.kind", "linear", file.file());

  const std::string kinds =
      "linear cosine cosine_with_restarts cosine_with_min_lr polynomial inverse_sqrt constant constant_with_warmup";
  if (!is_among(type, kinds))
    throw given->refuse(fmt::format("keel has no such schedule. Choose {}.", either(split(kinds, ' '))));
  draft.set("schedule.kind",
            type == "constant_with_warmup" ? "constant"
            : type == "cosine_with_min_lr" ? "cosine"
                                           : type,
            *given);
  read_schedule_arguments(file.section("lr_scheduler_kwargs"), type);
}

void read_memory(Section& file) {
  Draft& draft = file.draft();
  for (const char* precision : {"bf16", "fp16"}) {
    if (const auto on = file.take_if_true(precision)) draft.set("train.precision", precision, *on);
  }
  import_scaler_defaults(file, LossScalerOf::pytorch);
  if (const auto on = file.take("gradient_checkpointing"); on && !on->flag() && is_llama_factorys(file)) {
    draft.report_idle(*on, "in LLaMA-Factory only disable_gradient_checkpointing turns it off");
  } else if (on) {
    draft.set("memory.recompute", on->flag() ? "full" : "none", *on);
  }
  if (const auto mixed = file.take("mixed_precision"); mixed && !mixed->is_off())
    draft.set("train.precision", mixed->node, *mixed);
  if (const auto cpu = file.take_if_true("use_cpu no_cuda")) draft.set("device", "cpu", *cpu);
  const std::optional<Value> fsdp = file.take("fsdp");
  if (!fsdp || fsdp->is_off()) return;
  for (const std::string& option : split(lower_case(join(fsdp->items(), " ")), ' ')) {
    if (is_among(option, "full_shard hybrid_shard true")) draft.set("parallel.zero", "3", *fsdp);
    if (is_among(option, "shard_grad_op hybrid_shard_zero2")) draft.set("parallel.zero", "2", *fsdp);
    if (option.starts_with("hybrid")) draft.set("parallel.shard_within", "node", *fsdp);
    if (option == "offload") draft.set("memory.offload", "all", *fsdp);
    if (!is_among(option, "full_shard shard_grad_op no_shard hybrid_shard hybrid_shard_zero2 offload auto_wrap true"))
      throw fsdp->refuse("that holds an option that FSDP lacks. Check its spelling.");
  }
}

/// "steps", "epoch" or "no", with the number of steps that goes with the first.
void read_interval(Section& file, const std::string& strategies, const std::string& steps, const std::string& key,
                   const char* fallback) {
  const std::optional<Value> strategy = file.take(strategies);
  if (strategy && !strategy->is_off() && !is_among(strategy->word(), "steps epoch"))
    throw strategy->refuse("it must be steps, epoch or no.");
  if (!strategy || strategy->word() == "steps") {
    file.copy(steps, key, strategy ? "500" : fallback);
    return;
  }
  file.draft().set(key, strategy->is_off() ? "0" : "epoch", *strategy);
  file.idle(steps, "the strategy is not `steps`");
}

void read_output(Section& file) {
  Draft& draft = file.draft();
  file.copy("output_dir", "output.dir");
  file.copy("save_total_limit", "checkpoint.keep", "0");
  read_interval(file, "save_strategy", "save_steps", "checkpoint.every", "500");
  // Without eval_steps, Trainer evaluates as often as it logs.
  const bool follows_log = !file.has("eval_steps") && file.has("eval_strategy evaluation_strategy");
  read_interval(file, "eval_strategy evaluation_strategy", follows_log ? "logging_steps" : "eval_steps", "eval.every",
                nullptr);
  if (const auto targets = file.take("report_to")) import_report_targets(*targets, draft);
  if (const auto checkpoint = file.take("resume_from_checkpoint");
      checkpoint && !checkpoint->is_off() && parse_flag(checkpoint->text()) != true) {
    throw checkpoint->refuse(
        "keel resumes only from its own checkpoints in output_dir. Remove it; to start from those weights, make it the "
        "model.");
  }
  file.refuse("load_best_model_at_end", "choice of the best checkpoint; `keel export` takes any");
  file.refuse("push_to_hub", "upload");
  file.refuse("predict_with_generate do_predict", "prediction step; `keel generate` continues a prompt");
  file.idle("overwrite_output_dir", "keel resumes the run in its output folder, and never overwrites another");
  file.idle(
      "save_safetensors save_only_model save_on_each_node ignore_data_skip restore_callback_states_from_checkpoint",
      "keel has its own checkpoints");
  file.idle(
      "do_eval eval_on_start eval_delay metric_for_best_model greater_is_better prediction_loss_only "
      "batch_eval_metrics",
      "keel evaluates the loss whenever there is validation data");
  file.idle("per_device_eval_batch_size eval_accumulation_steps bf16_full_eval fp16_full_eval",
            evaluation_batch_reason);
  file.idle("logging_* log_* run_name project disable_tqdm include_* skip_memory_metrics hub_* trackio_* debug",
            logging_reason);
}

void read_script_data(Section& file) {
  Draft& draft = file.draft();
  const std::optional<Value> field = file.take("dataset_text_field");
  for (const auto& [names, limit_name, key] : {std::tuple{"train_file data_path", "max_train_samples", "data.train"},
                                               {"validation_file eval_data_path", "max_eval_samples", "data.eval"}}) {
    const std::optional<Value> path = file.take(names);
    if (!path) continue;
    Node source = Node::map().set("path", path->node);
    if (const auto limit = file.take(limit_name)) source.set("max_samples", limit->node);
    if (field) source.set("format", Node::scalar("text")).set("columns", Node::map().set("prompt", field->node));
    draft.set(key, source, *path);
  }
  if (field && !file.has("train_file data_path"))
    draft.report_idle(*field, "the data is named elsewhere; a source takes `columns`");
  file.refuse("max_train_samples max_eval_samples", "limit on data that is named elsewhere");
  if (is_llama_factorys(file)) return;
  file.copy("block_size model_max_length max_seq_length max_length", "data.seq_length");
  file.copy("packing", "data.pack");
  if (draft.stated("data.eval") != nullptr) file.idle("validation_split_percentage", "there is a validation file");
  const std::optional<Value> percent = file.take("validation_split_percentage");
  if (percent && !percent->is_off()) draft.set("data.eval_size", show_real(percent->real() / 100), *percent);
}

/// The keys of transformers' example scripts, and of the many that copy them.
void read_script_keys(Section& file) {
  Draft& draft = file.draft();
  file.copy("model_name_or_path", "model.path");
  if (const auto config = file.take("config_name")) {
    const Assignment* model = draft.stated("model.path");
    if (model != nullptr && model->value.text != config->text())
      throw config->refuse(
          "keel reads config.json from the model's folder. Remove it, and change fields with model.config.");
    if (model == nullptr) draft.set("model.init", "random", *config);
    draft.set("model.path", config->node, *config);
  }
  if (const auto changes = file.take("config_overrides")) {
    for (const std::string& pair : changes->items()) {
      if (pair.find('=') == std::string::npos)
        throw changes->refuse("it must be key=value pairs with commas between them.");
      draft.set("model.config." + pair.substr(0, pair.find('=')), pair.substr(pair.find('=') + 1), *changes);
    }
  }
  if (draft.stated("model.path") != nullptr) file.idle("model_type", "config.json gives it");
  if (const auto type = file.copy("model_type", "model.config.model_type")) draft.set("model.init", "random", *type);
  file.copy("model_revision", "model.revision");
  file.copy("tokenizer_name tokenizer_name_or_path", "model.tokenizer");
  read_script_data(file);
  if (const auto name = file.take("dataset_name"))
    draft.add_gap("data.train",
                  name->refuse("keel does not download datasets. Download it, and add data.train=FOLDER.").what());
  file.idle("dataset_config_name", "keel does not download datasets");
  file.idle("trust_remote_code use_fast_tokenizer token use_auth_token cache_dir low_cpu_mem_usage torch_dtype dtype",
            "keel loads models itself, following HF_HOME and HF_TOKEN");
}

}  // namespace

void import_trainer(Section& file) {
  if (const auto config = file.take("deepspeed"); config && !config->is_off())
    import_deepspeed_reference(*config, file);
  read_script_keys(file);
  read_length(file);
  read_optimizer(file);
  read_schedule(file);
  read_memory(file);
  read_output(file);
  if (is_llama_factorys(file)) import_llama_factory(file);
  file.draft().set_default("train.precision", "fp32", file.file());
  file.idle("group_by_length length_column_name", "keel computes no padding");
  file.idle("data_seed", "train.seed orders the data");
  file.idle("average_tokens_across_devices", "the loss is always the mean over the whole batch's labelled tokens");
  file.idle(
      "tf32 half_precision_backend fp16_opt_level fp16_backend dataloader_* remove_unused_columns label_names "
      "overwrite_cache preprocessing_* "
      "ddp_* local_rank fsdp_* accelerator_config gradient_checkpointing_kwargs torch_compile* torchdynamo "
      "torch_empty_cache_steps full_determinism "
      "use_liger_kernel attn_implementation use_cache streaming",
      tuning_reason);
  file.idle(
      "keep_linebreaks lazy_preprocess per_gpu_eval_batch_size eval_do_concat_batches eval_use_gather_object use_ipex "
      "jit_mode_eval past_index tpu_* mp_parameters "
      "ray_* use_mps_device use_legacy_prediction_loop dispatch_batches split_batches sortish_sampler "
      "liger_kernel_config dataset_num_proc dataset_config "
      "use_flash_att* padding_side no_use_fast_tokenizer no_remove_unused_columns no_dataloader_pin_memory "
      "no_save_safetensors",
      tuning_reason);
  file.idle("generation_* push_to_hub_*", "nothing is generated or uploaded");
  file.refuse("use_lora q_lora use_peft lora_enable", "such flag; set lora.rank instead");
  file.refuse("load_in_4bit load_in_8bit fp8", "quantised training");
  file.idle("lora_*", "all weights are trained");
  file.finish(is_llama_factorys(file) ? "LLaMA-Factory" : "transformers' Trainer");
}

void import_betas(Section& file) {
  const std::optional<Value> first = file.take("adam_beta1");
  const std::optional<Value> second = file.take("adam_beta2");
  const Node betas =
      Node::list({first ? first->node : Node::scalar("0.9"), second ? second->node : Node::scalar("0.999")});
  first || second ? file.draft().set("optimizer.betas", betas, first ? *first : *second)
                  : file.draft().set_default("optimizer.betas", betas, file.file());
}

void import_report_targets(const Value& targets, Draft& draft) {
  bool names_others = false;
  for (const std::string& target : targets.items()) {
    if (is_among(target, "tensorboard all")) draft.set("output.tensorboard", "true", targets);
    names_others |= !is_among(target, "tensorboard none");
  }
  if (names_others) draft.report_idle(targets, "of those trackers keel writes only for TensorBoard");
}

}  // namespace keel
