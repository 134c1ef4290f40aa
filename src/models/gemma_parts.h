#pragma once

#include "models/layer_types.h"

// What Gemma's families share.
namespace keel {

/// With their common defaults. It refuses attention that is not causal.
HfConfig with_gemma_defaults(const HfConfig& config);
LlamaParts gemma_parts(const HfConfig& config, const std::string& prefix, bool has_zero_centred_norms);
/// Attention and the MLP, each between two norms.
LayerSpec sandwiched(const LlamaParts& parts, DecoderLayerSpec layer, std::int64_t number);

}  // namespace keel
