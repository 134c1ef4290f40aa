#pragma once

#include <memory>

#include "models/transformer_xl/relative_scores.h"
#include "models/transformer_xl/stream_memory.h"
#include "nn/blocks.h"

namespace keel {

/// The sines and then the cosines of each distance between two tokens. A model's layers share them, and their dropout.
class Sinusoids {
 public:
  Sinusoids(std::int64_t width, double dropout);
  /// Applies `projection` to those of the distances below `span`.
  Tensor project(const Pass& pass, std::int64_t span, const Linear& projection) const;

 private:
  std::vector<float> frequencies_;
  double dropout_;
};

struct MemoryLayerSpec {
  /// Its attention's `query` is the one projection to all queries, then all keys, then all values. Its `window` holds
  /// when generating; otherwise a token sees as far back as the run's samples are long.
  DecoderLayerSpec layer;
  LinearSpec distances;
  // [heads, head_size]
  Stored content_bias;
  Stored distance_bias;
  std::int64_t memory_rows = 0;
};

/// Transformer-XL's layer: a DecoderLayer whose attention goes by distance, and also sees the layer's last inputs from
/// the window before.
class MemoryLayer final : public Block {
 public:
  MemoryLayer(ModelBuilder& builder, const MemoryLayerSpec& spec, std::shared_ptr<const Sinusoids> sinusoids);
  BlockTraits traits() const override { return traits_; }
  Activations forward(const Pass& pass, const Activations& inputs) const override;

 private:
  Tensor attend(const Pass& pass, const Tensor& input, const Features& normalised) const;
  void add_memory(const Pass& pass, const Tensor& input, ops::RelativeInputs& inputs) const;
  Tensor keys_by_distance(const Pass& pass) const;

  BlockTraits traits_;
  std::shared_ptr<const Sinusoids> sinusoids_;
  StreamMemory memory_;
  KvCache cache_;
  const GenerationState* kept_distances_;  // their keys
  ops::NormWeights attention_norm_;
  std::vector<Linear> inputs_;
  Linear distances_;
  ops::RelativeSettings settings_;
  JoiningLinear output_;
  ops::NormWeights feed_forward_norm_;
  FeedForward feed_forward_;
  double dropout_;
  std::uint32_t attention_site_;
  std::uint32_t feed_forward_site_;
};

}  // namespace keel
