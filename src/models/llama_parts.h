#pragma once

#include <array>

#include "nn/blocks.h"

namespace keel {

/// What a family takes for the fields that a config.json leaves out.
struct LlamaDefaults {
  std::int64_t max_positions = 0;
  std::optional<std::int64_t> kv_heads;   ///< Else one for each head.
  std::optional<std::int64_t> head_size;  ///< Else hidden / heads.
  // What it has otherwise than Llama.
  std::string prefix = "model.";
  const char* activation_field = "hidden_act";
  bool has_zero_centred_norms = false;
  RotaryOptions rotary;
  bool scales_embedding = false;  ///< By the root of its width.
  double logit_cap = 0;
};

/// The parts of a model whose config.json and tensors go by Llama's names. A family changes them as it needs.
class LlamaParts {
 public:
  using Projections = std::array<const char*, 3>;

  LlamaParts(const HfConfig& config, const LlamaDefaults& defaults);

  std::int64_t hidden() const { return hidden_; }
  double deviation() const { return deviation_; }
  std::int64_t layers() const { return sizes_.layers; }

  // `name` is within the layer of that number.
  std::string name_in(std::int64_t layer, const std::string& name) const;
  LinearSpec linear(std::int64_t layer, const std::string& name, bool bias = false) const;
  NormSpec norm(std::int64_t layer, const std::string& name) const;
  /// SwiGLU, or whatever `hidden_act` makes of it. The projections are the gate, the up and the down.
  FeedForwardSpec gated_mlp(std::int64_t layer, const std::string& name, std::int64_t width,
                            const Projections& projections = {"gate_proj", "up_proj", "down_proj"}) const;
  /// Llama's own layer, with no biases and no window.
  DecoderLayerSpec layer(std::int64_t number) const;

  /// For heads of that size, from a config that may differ from the model's in its rotary object.
  std::shared_ptr<const Rotary> rotary(const HfConfig& config, std::int64_t head_size) const;
  /// Gives the attention an RMSNorm on its queries and its keys.
  void add_head_norms(AttentionSpec& attention, std::int64_t layer) const;
  /// The router of each of `sparse_layers` layers, whose experts have that width. Its `linear` is left to the family.
  RouterSpec router(std::int64_t default_top, std::int64_t width, std::int64_t sparse_layers) const;

  /// The whole model, with the layers that `layer_of` makes from their numbers.
  Architecture decoder(const std::function<LayerSpec(std::int64_t)>& layer_of) const;
  /// The same with blocks of the family's own. It must add their splits.
  Architecture decoder_of_blocks(const std::function<void(ModelBuilder&)>& add_layers) const;
  EmbeddingSpec embedding() const;

 private:
  NormSpec norm_named(std::string name) const;

  HfConfig config_;
  LlamaDefaults defaults_;
  std::int64_t hidden_;
  Architecture sizes_;
  AttentionSpec attention_;  // without its names
  double deviation_;
  double eps_;
  Activation activation_;
};

/// Of the query, the key and the value, and of the output.
void set_biases(AttentionSpec& attention, bool on_inputs, bool on_output);

/// Of all three projections.
void set_biases(FeedForwardSpec& mlp, bool has_them);
/// `sliding_window`, or 0 if that is null.
std::int64_t read_window(const HfConfig& config);

}  // namespace keel
