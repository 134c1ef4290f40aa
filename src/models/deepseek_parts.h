#pragma once

#include "models/llama_parts.h"

namespace keel {

/// DeepSeek-V3's experts, which other families have too: sigmoid routing in groups, and shared experts.
class DeepseekExperts {
 public:
  /// The config has the family's defaults in it.
  DeepseekExperts(const HfConfig& config, const LlamaParts& parts);

  /// Puts experts in the place of the MLP, if the layer of that number has them.
  void add_to(DecoderLayerSpec& layer, std::int64_t number) const;
  /// Makes the model carry the layers after its last, which predict further tokens.
  void carry_prediction_layers(Architecture& model) const;

 private:
  const LlamaParts& parts_;
  std::int64_t width_;
  std::int64_t shared_;
  std::int64_t dense_layers_;
  std::int64_t prediction_layers_;
  RouterSpec router_;
};

}  // namespace keel
