#pragma once

#include "models/llama_parts.h"

// What several of Qwen's families share.
namespace keel {

/// For each layer; 0 is no window.
std::vector<std::int64_t> read_qwen_windows(const HfConfig& config);

/// Llama, with biases on the queries, the keys and the values, and those windows.
Architecture qwen2_decoder(const HfConfig& config, const LlamaDefaults& defaults);

/// Llama's, with an RMSNorm on each head of the queries and the keys.
DecoderLayerSpec qwen3_layer(const HfConfig& config, const LlamaParts& parts, std::int64_t number);

class QwenExperts {
 public:
  QwenExperts(const HfConfig& config, const LlamaParts& parts, std::int64_t default_top);

  /// Puts experts in the place of the MLP, if the layer of that number has them.
  void add_to(DecoderLayerSpec& layer, std::int64_t number) const;
  /// Gives a layer that has experts its gated shared one.
  void add_shared_to(DecoderLayerSpec& layer, std::int64_t number, std::int64_t width) const;

 private:
  const LlamaParts& parts_;
  std::int64_t width_;
  std::vector<bool> is_sparse_;  // by layer
  RouterSpec router_;
};

}  // namespace keel
