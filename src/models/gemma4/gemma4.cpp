#include <nlohmann/json.hpp>

#include "base/text.h"
#include "models/families.h"
#include "models/gemma4/layer.h"
#include "models/gemma4/per_layer_inputs.h"
#include "models/gemma_parts.h"
#include "nn/architecture/config_json.h"
#include "nn/tuning/tensor_names.h"

namespace keel {
namespace {

constexpr const char* attention_kind(bool slides) { return slides ? "sliding_attention" : "full_attention"; }

/// What that layer has otherwise than the config says for all. Earlier files say it for all full attention.
Json changes_of_layer(const HfConfig& config, std::int64_t number, bool slides) {
  Json changes = Json::object();
  if (json_of(config).contains("per_layer_config")) {
    for (const std::string& key :
         config.has("per_layer_config") ? config.object("per_layer_config").fields() : std::vector<std::string>()) {
      if (parse_count(key) != number) continue;
      const HfConfig own = config.object("per_layer_config").object(key);
      for (const std::string& field : own.fields()) {
        if (field != "head_dim" && field != "num_key_value_heads")
          throw own.refuse(field, "layers may differ only in head_dim and num_key_value_heads.");
        changes[field] = own.size(field);
      }
    }
  } else if (!slides) {
    changes["head_dim"] = config.size("global_head_dim", 512);
    if (config.flag("attention_k_eq_v", false) && config.has("num_global_key_value_heads"))
      changes["num_key_value_heads"] = config.size("num_global_key_value_heads");
  }
  return changes;
}

class Gemma4Reader {
 public:
  Gemma4Reader(HfConfig config, std::string prefix)
      : config_(std::move(config)),
        prefix_(std::move(prefix)),
        slides_(read_layer_types(config_, "sliding_attention", /*period=*/6)),
        first_taker_(std::ssize(slides_) - config_.integer("num_kv_shared_layers", 0, 0)),
        per_layer_width_(config_.integer("hidden_size_per_layer_input", 0, 256)) {
    // As transformers makes it.
    slides_.back() = false;
  }

  Architecture read() {
    std::vector<Gemma4LayerSpec> layers(slides_.size());
    for (std::int64_t number = 0; number < std::ssize(layers); ++number) layers[number] = read_layer(number);
    for (std::int64_t number = std::max<std::int64_t>(first_taker_, 0); number < std::ssize(layers); ++number)
      share_keys(layers, number);
    const LlamaParts& parts = parts_of(std::ssize(layers) - 1);
    const PerLayerSpec inputs = read_per_layer_inputs(parts);
    Architecture model = parts.decoder_of_blocks([layers, inputs](ModelBuilder& builder) {
      if (inputs.width > 0) builder.add_block<PerLayerInputs>("per-layer inputs", inputs);
      for (std::size_t i = 0; i < layers.size(); ++i)
        builder.add_block<Gemma4Layer>(fmt::format("layer {}", i), layers, i);
    });
    for (const Gemma4LayerSpec& layer : layers) {
      for (const BranchTraits& branch : layer.branch_traits()) add_splits(model, branch);
      if (layer.attention.sharing != KeySharing::takes) continue;
      // Releases have these, and some readers ask for them.
      for (const char* unused : {"k_proj.", "v_proj.", "k_norm."})
        model.carried.push_back(plain_name(layer.prefix + "self_attn." + unused));
    }
    model.expert_storage = ExpertStorage::stacked;
    if (inputs.width > 0) model.vocabulary_fields.emplace_back("vocab_size_per_layer_input");
    return model;
  }

 private:
  /// Layers that are alike share them, and so their angles.
  const LlamaParts& parts_of(std::int64_t number) {
    const bool slides = slides_[number];
    const std::string changes = changes_of_layer(config_, number, slides).dump();
    const std::string key = attention_kind(slides) + changes;
    if (!parts_.contains(key)) {
      const HfConfig own = with_rotary_of(config_.with(changes), attention_kind(slides), "", slides ? 1e4 : 1e6);
      parts_.emplace(key, gemma_parts(own, prefix_, /*has_zero_centred_norms=*/false));
    }
    return parts_.at(key);
  }

  Gemma4LayerSpec read_layer(std::int64_t number) {
    const LlamaParts& parts = parts_of(number);
    const bool slides = slides_[number];
    Gemma4LayerSpec layer{.prefix = parts.name_in(number, ""), .plain = parts.layer(number)};
    AttentionSpec attention = layer.plain.attention;
    attention.scale = 1;
    attention.window = slides ? read_needed_window(config_, 512) : 0;
    set_biases(attention, config_.flag("attention_bias", false), config_.flag("attention_bias", false));
    parts.add_head_norms(attention, number);
    layer.attention = {attention, config_.flag("attention_k_eq_v", false) && !slides, KeySharing::none,
                       attention_kind(slides)};
    if (config_.flag("use_double_wide_mlp", false) && number >= first_taker_) layer.plain.feed_forward.width *= 2;
    layer.per_layer_columns = {number * per_layer_width_, (number + 1) * per_layer_width_};
    if (!config_.flag("enable_moe_block", false)) return layer;
    const std::int64_t width = config_.size("moe_intermediate_size");
    layer.router = parts.router(config_.size("top_k_experts"), width, /*sparse_layers=*/0);
    layer.router->linear = parts.linear(number, "router.proj");
    layer.router->expert_scales = parts.name_in(number, "router.per_expert_scale");
    layer.expert = parts.gated_mlp(number, "experts.{}", width);
    return layer;
  }

  /// The last earlier layer of its kind that has keys gives them.
  void share_keys(std::vector<Gemma4LayerSpec>& layers, std::int64_t taker) const {
    SharingAttentionSpec& taking = layers[taker].attention;
    for (std::int64_t giver = first_taker_ - 1; giver >= 0; --giver) {
      SharingAttentionSpec& giving = layers[giver].attention;
      if (giving.kind != taking.kind) continue;
      if (giving.plain.head_size != taking.plain.head_size || giving.plain.kv_heads != taking.plain.kv_heads) break;
      giving.sharing = KeySharing::gives;
      taking.sharing = KeySharing::takes;
      return;
    }
    throw config_.refuse("num_kv_shared_layers",
                         fmt::format("no earlier layer has keys that suit layer {}. Lower it.", taker));
  }

  PerLayerSpec read_per_layer_inputs(const LlamaParts& parts) const {
    PerLayerSpec inputs{prefix_,
                        parts.embedding(),
                        parts.layers(),
                        per_layer_width_,
                        config_.size("vocab_size_per_layer_input", 262144),
                        parts.norm(0, "").eps};
    if (inputs.width > 1 << 16) throw config_.refuse("hidden_size_per_layer_input", "keel supports up to 65,536.");
    if (inputs.width > 0 && inputs.table_rows < inputs.embedding.words.shape[0])
      throw config_.refuse("vocab_size_per_layer_input", "every token needs a row. Make it vocab_size.");
    return inputs;
  }

  HfConfig config_;
  std::string prefix_;
  std::vector<bool> slides_;
  std::int64_t first_taker_;
  std::int64_t per_layer_width_;
  std::map<std::string, LlamaParts> parts_;
};

}  // namespace

Architecture read_gemma4(const HfConfig& given, const std::string& prefix) {
  HfConfig config = with_gemma_defaults(given.with_defaults(R"({"num_hidden_layers": 30, "vocab_size": 262144})"));
  if (!config.has("rope_parameters"))
    config = config.with(
        R"({"rope_parameters": {"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}}})");
  return Gemma4Reader(config, prefix).read();
}

}  // namespace keel
