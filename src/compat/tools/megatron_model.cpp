#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/numbers.h"
#include "compat/tools.h"
#include "config/scalars.h"

namespace keel {
namespace {

constexpr const char* by_config = "Remove it, and give a config.json that has it as model.path.";

/// A flag, or the absence of one, that tells Llama's layers from GPT-2's.
struct StyleClue {
  Value value;
  bool is_llama;
};

std::vector<StyleClue> read_style_clues(Section& flags) {
  std::vector<StyleClue> clues;
  const auto choose = [&](const char* name, const std::string& llama, const std::string& gpt2) {
    const std::optional<Value> value = flags.take(name);
    if (!value) return;
    if (value->word() != llama && value->word() != gpt2)
      throw value->refuse(fmt::format("keel has only {} and {}. Choose one of those.", llama, gpt2));
    clues.push_back({*value, value->word() == llama});
  };
  if (const auto gated = flags.take("swiglu")) clues.push_back({*gated, gated->flag()});
  choose("normalization", "rmsnorm", "layernorm");
  if (const auto rotary = flags.take_if_true("use_rotary_position_embeddings")) {
    clues.push_back({*rotary, true});
    flags.idle("position_embedding_type", "use_rotary_position_embeddings takes its place");
  }
  choose("position_embedding_type", "rope", "learned_absolute");
  return clues;
}

/// With no config.json, the flags and Megatron-LM's defaults are the whole description of the model.
void describe_model_by_flags(RunFile& run, const std::vector<StyleClue>& clues, bool has_bias,
                             const std::optional<Value>& vocabulary) {
  if (!run.config.model.path.empty() || !run.config.model.config.contains("num_hidden_layers")) return;
  const bool is_llama = run.config.model.style == LayerStyle::llama;
  if (is_llama && clues.size() < 3) {
    throw clues.front().value.refuse(
        "keel has only Llama's layers and GPT-2's. Give all of swiglu, normalization RMSNorm and "
        "position_embedding_type rope, or none.");
  }
  const auto fill = [&run](const std::string& field, const std::string& text) {
    if (!run.config.model.config.contains(field))
      run.assign({"model.config." + field, Node::scalar(text), "Megatron-LM's default"});
  };
  const bool has_experts = run.config.model.config.contains("num_local_experts");
  if (has_experts && (!is_llama || has_bias)) {
    throw bad_input("{}: keel has experts only in Mixtral's layers. Give Llama's flags and disable_bias_linear.",
                    run.cite("model.config.num_local_experts"));
  }
  fill("model_type", has_experts ? "mixtral" : is_llama ? "llama" : "gpt2");
  if (const ConfigFields& given = run.config.model.config; has_experts && given.contains("num_attention_heads")) {
    fill("num_key_value_heads", given.at("num_attention_heads"));
    fill("rope_theta", "10000");
  }
  if (!run.is_given("model.init")) run.assign("model.init", Node::scalar("random"), "Megatron-LM's default");
  const ConfigFields& fields = run.config.model.config;
  if (is_llama && fields.contains("hidden_size")) {
    // Two thirds of the usual four times, as a gated layer has three matrices.
    fill("intermediate_size", std::to_string(parse_integer(fields.at("hidden_size")).value_or(0) * 8 / 3 / 64 * 64));
  }
  if (!fields.contains("vocab_size") && vocabulary && fs::exists(vocabulary->text()))
    fill("vocab_size", std::to_string(read_json_object(vocabulary->text()).size()));
  fill("tie_word_embeddings", "true");
  fill("rms_norm_eps", "1e-5");
  if (!is_llama) fill("activation_function", "gelu");
  if (is_llama && has_bias) {
    fill("attention_bias", "true");
    fill("mlp_bias", "true");
  }
}

void read_style(Section& flags) {
  Draft& draft = flags.draft();
  const std::vector<StyleClue> clues = read_style_clues(flags);
  std::vector<StyleClue> all = clues;
  const std::optional<Value> bias = flags.take("add_bias_linear");
  std::optional<Value> no_bias = flags.take_if_true("disable_bias_linear");
  if (bias && !bias->flag()) no_bias = bias;
  if (no_bias) all.push_back({*no_bias, true});
  for (const auto& [value, is_llama] : all) {
    if (is_llama != all[0].is_llama) {
      throw value.refuse(fmt::format(
          "with `{}` that mixes Llama's layers and GPT-2's, and keel has only those two kinds. Make them agree.",
          all[0].value.name));
    }
    draft.set("model.style", is_llama ? "llama" : "gpt2", value);
  }
  if (bias && bias->flag() && !all.empty() && all[0].is_llama) {
    for (const SettingKey key : SettingKeys{"model.config.attention_bias", "model.config.mlp_bias"})
      draft.set(key, "true", *bias);
  }
  draft.after_overrides([all, clues, has_bias = !no_bias, vocabulary = flags.take("vocab_file")](RunFile& run) {
    describe_model_by_flags(run, clues.empty() ? all : clues, has_bias, vocabulary);
  });
}

void read_experts(Section& flags) {
  Draft& draft = flags.draft();
  const std::optional<Value> count = flags.take("num_experts");
  if (!count || count->is_off() || count->node.text == "1")
    return flags.idle("moe_* topk expert_interval", "there are no experts");
  draft.set("model.config.num_local_experts", count->text(), *count);
  flags.copy("moe_router_topk topk", "model.config.num_experts_per_tok");
  const std::optional<Value> kind = flags.take("moe_router_load_balancing_type");
  if (kind && !is_among(kind->word(), "aux_loss seq_aux_loss none"))
    throw kind->refuse("keel has only a balance loss. Choose seq_aux_loss or none.");
  if (kind && kind->word() == "none") flags.idle("moe_aux_loss_coeff", "moe_router_load_balancing_type is none");
  const std::optional<Value> weight = flags.copy("moe_aux_loss_coeff moe_loss_coeff", "model.balance_loss", "0");
  if (weight && !weight->is_off() && (!kind || kind->word() == "aux_loss"))
    draft.remark(weight->origin() + ": keel takes the balance loss over each sample, as seq_aux_loss does.");
  flags.harmless("moe_grouped_gemm moe_token_dispatcher_type moe_permut* moe_router_dtype moe_per_layer_logging");
  flags.refuse_unless("expert_interval", "1", "flag for that", by_config);
  flags.refuse("moe_*", "such option for experts");
}

void read_tokenizer(Section& flags) {
  Draft& draft = flags.draft();
  const std::optional<Value> file = flags.take("tokenizer_model tokenizer_name_or_path");
  const Assignment* folder = draft.stated("model.path");
  // Left unset, the model's own tokenizer follows an override of model.path.
  const auto normal = [](const fs::path& path) { return (path / "").lexically_normal(); };
  const bool is_models_own = file && folder != nullptr &&
                             (normal(file->text()) == normal(folder->value.text) ||
                              normal(fs::path(file->text()).parent_path()) == normal(folder->value.text));
  if (file && !is_models_own) draft.set("model.tokenizer", file->node, *file);
  flags.harmless("tokenizer_type tokenizer_not_use_fast");
  flags.harmless("merge_file");
}

/// The extra rows take part in the softmax, so they change the loss.
void pad_vocabulary(RunFile& run, const Value& multiple, const Draft& draft) {
  const ModelConfig& model = run.config.model;
  if (run.is_overridden("model.config.vocab_size")) return;
  const Json size = model.config.contains("vocab_size") ? Json::parse(model.config.at("vocab_size"))
                                                        : read_model_config(run, draft).value("vocab_size", Json());
  if (!size.is_number_integer()) return;
  const std::int64_t step = std::min<std::int64_t>(multiple.integer(1), 1 << 30) * run.config.parallel.tensor;
  const std::int64_t padded = round_up(size.get<std::int64_t>(), step);
  if (size == padded) return;
  if (model.init != Init::random) {
    throw multiple.refuse(
        fmt::format("keel does not pad trained weights from {} words to {}. Remove it to train on them as they are.",
                    size.dump(), padded));
  }
  run.assign("model.config.vocab_size", Node::scalar(std::to_string(padded)), multiple.origin());
}

}  // namespace

void import_megatron_model(Section& flags) {
  Draft& draft = flags.draft();
  for (const auto& [names, field] :
       {std::pair{"num_layers encoder_num_layers", "num_hidden_layers"},
        {"hidden_size", "hidden_size"},
        {"ffn_hidden_size", "intermediate_size"},
        {"num_attention_heads", "num_attention_heads"},
        {"kv_channels", "head_dim"},
        {"max_position_embeddings", "max_position_embeddings"},
        {"rotary_base rope_theta", "rope_theta"},
        {"norm_epsilon layernorm_epsilon", "rms_norm_eps"},
        {"init_method_std", "initializer_range"},
        {flags.has("padded_vocab_size") ? "padded_vocab_size" : "vocab_size", "vocab_size"}}) {
    // As plain text, so that a number in quotes becomes a number.
    if (const auto value = flags.take(names))
      draft.set(SettingKey::unchecked(std::string("model.config.") + field), value->text(), *value);
  }
  flags.idle("vocab_size", "padded_vocab_size takes its place");
  if (flags.take_if_true("group_query_attention"))
    flags.copy("num_query_groups", "model.config.num_key_value_heads", "1");
  flags.copy("num_key_value_heads", "model.config.num_key_value_heads");
  flags.idle("num_query_groups", "group_query_attention is off");
  if (const auto untied = flags.take("untie_embeddings_and_output_weights"))
    draft.set("model.config.tie_word_embeddings", untied->flag() ? "false" : "true", *untied);
  flags.copy("hidden_dropout", "model.dropout", "0.1");
  flags.copy("attention_dropout", "model.attention_dropout", "0.1");
  draft.set_default("model.scale_residual_init", "true", flags.file());
  read_style(flags);
  read_experts(flags);
  read_tokenizer(flags);
  if (flags.has("padded_vocab_size")) flags.harmless("make_vocab_size_divisible_by");
  if (const auto multiple = flags.take("make_vocab_size_divisible_by"))
    draft.after_overrides([&draft, value = *multiple](RunFile& run) { pad_vocabulary(run, value, draft); });
  flags.harmless("no_position_embedding add_position_embedding");
  flags.refuse_unless("rotary_percent", "1", "partial rotation");
  flags.refuse("add_qkv_bias qk_layernorm window_size use_rope_scaling rotary_seq_len_interpolation_factor",
               "flag for that", by_config);
  flags.refuse(
      "apply_residual_connection_post_layernorm apply_layernorm_1p squared_relu openai_gelu rotary_interleaved "
      "init_method_xavier_uniform multi_latent_attention",
      "such variant of the layers");
}

}  // namespace keel
