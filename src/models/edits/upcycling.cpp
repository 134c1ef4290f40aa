#include "models/edits/upcycling.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "nn/architecture/config_json.h"
#include "nn/model.h"
#include "nn/tuning/tensor_names.h"

namespace keel {
namespace {

/// MoE-LLaVA's weight for each layer's balance loss.
constexpr double usual_balance = 0.01;

std::vector<std::int64_t> dense_layers(std::int64_t layers, const RunFile& run) {
  using Kind = LayerChoice::Kind;
  const auto& [kind, listed] = run.config.model.expert_layers;
  std::vector<std::int64_t> dense;
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    const bool is_chosen = kind == Kind::all || (kind == Kind::sparse && layer % 2 == 0) ||
                           (kind == (layer < layers / 2 ? Kind::first_half : Kind::second_half)) ||
                           std::ranges::count(listed, layer) > 0;
    if (!is_chosen) dense.push_back(layer);
  }
  if (std::ssize(dense) == layers || (!listed.empty() && std::ranges::max(listed) >= layers))
    throw bad_input("{} must choose among the model's layers, 0 to {}.", run.cite("model.expert_layers"), layers - 1);
  return dense;
}

/// Each layer's kind of attention, and the window of those that slide.
std::pair<std::vector<std::string>, std::int64_t> read_attention_kinds(const HfConfig& dense,
                                                                       const Architecture& model) {
  std::vector<std::string> kinds;
  std::int64_t window = 0;
  for (const ModelBlock& entry : build_model(model, {}, 0).blocks) {
    const BlockTraits traits = entry.block->traits();
    if (traits.is_layer) kinds.emplace_back(traits.window > 0 ? "sliding_attention" : "full_attention");
    window = std::max(window, traits.window);
  }
  if (model.family == "qwen3" && std::ranges::count(kinds, kinds.front()) < model.layers)
    throw dense.refuse("use_sliding_window", "Qwen3-MoE has one kind of attention. Train it without experts.");
  return {kinds, window};
}

Json with_experts(const HfConfig& dense, const RunFile& run) {
  const Architecture model = read_architecture(dense, *run.registry);
  const std::string setting = run.cite("model.experts");
  if (model.experts > 0) throw bad_input("{}: the model has experts already. Remove the setting.", setting);
  if (model.family == "gpt2" ||
      (model.family == "llama" && (dense.flag("mlp_bias", false) || dense.flag("attention_bias", false)))) {
    throw bad_input("{}: transformers has no model with experts that has this one's biases. Remove the setting.",
                    setting);
  }
  // Any other family's layers would silently become Qwen2's.
  const std::vector<std::string> known{"llama", "mistral", "qwen2", "qwen3"};
  if (std::ranges::count(known, model.family) == 0)
    throw bad_input("{}: only a {} model can be upcycled. Remove the setting.", setting, either(known));
  const ModelConfig& settings = run.config.model;
  const std::vector<std::int64_t> kept = dense_layers(model.layers, run);
  const auto [attention_kinds, window] = read_attention_kinds(dense, model);
  const bool is_qwen3 = model.family == "qwen3";

  // The families' defaults differ, so all that the dense one's settle is written out.
  Json json = json_of(dense);
  for (const char* field : {"layer_types", "mlp_bias", "pretraining_tp"}) json.erase(field);
  json["num_key_value_heads"] = model.kv_heads;
  json["max_position_embeddings"] = model.max_positions;
  json["head_dim"] = dense.size("head_dim", is_qwen3 ? 128 : dense.size("hidden_size") / model.heads);
  json["rms_norm_eps"] = dense.positive("rms_norm_eps", 1e-6);
  json["rope_theta"] = dense.has("rope_parameters") ? dense.object("rope_parameters").positive("rope_theta", 10000)
                                                    : dense.positive("rope_theta", 10000);
  json["sliding_window"] = window > 0 ? Json(window) : Json();
  json["num_experts_per_tok"] = settings.experts_per_token;
  json["router_aux_loss_coef"] = std::min(0.99, usual_balance * static_cast<double>(model.layers - std::ssize(kept)) /
                                                    static_cast<double>(settings.experts_per_token));
  if (kept.empty() && (model.family == "llama" || model.family == "mistral")) {
    json.update({{"model_type", "mixtral"},
                 {"architectures", {"MixtralForCausalLM"}},
                 {"num_local_experts", *settings.experts}});
    return json;
  }
  json.update({{"model_type", is_qwen3 ? "qwen3_moe" : "qwen2_moe"},
               {"architectures", {is_qwen3 ? "Qwen3MoeForCausalLM" : "Qwen2MoeForCausalLM"}},
               {"num_experts", *settings.experts},
               {"moe_intermediate_size", model.feed_forward_width},
               {"mlp_only_layers", kept},
               {"norm_topk_prob", true},
               {"use_sliding_window", window > 0}});
  if (!is_qwen3)
    json.update({{"shared_expert_intermediate_size", 0},
                 {"qkv_bias", model.family == "qwen2"},
                 {"layer_types", attention_kinds}});
  return json;
}

WeightOrigin dense_origin_of(const std::string& name) {
  const std::string plain = plain_name(name);
  if (plain.ends_with(".mlp.gate.weight") || plain.find(".shared_expert") != std::string::npos) return {};
  const std::optional<ExpertName> expert = split_expert_name(plain);
  return {expert ? expert->feed_forward + expert->projection : name};
}

}  // namespace

std::optional<ModelEdit> upcycle(const HfConfig& config, const Architecture& model, const EditContext& context) {
  const RunFile& run = context.run;
  if (!run.config.model.experts) return std::nullopt;
  Json json = json_of(config);
  const bool is_nested = json.contains("text_config");
  const auto& text_config = run.registry->at<ModelFamily>(model.family, "model_type").text_config;
  const HfConfig dense = !is_nested ? config : text_config ? text_config(config) : config.object("text_config");
  (is_nested ? json["text_config"] : json) = with_experts(dense, run);
  ModelEdit edit{rewritten(config, json), dense_origin_of};
  if (run.config.model.experts_per_token == 1)
    edit.warnings.push_back(run.cite("model.experts_per_token") +
                            " is 1, so only the balance loss trains the routers.");
  return edit;
}

}  // namespace keel
