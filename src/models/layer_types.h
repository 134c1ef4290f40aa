#pragma once

#include "models/llama_parts.h"

// For families whose `layer_types` has full attention and one other kind.
namespace keel {

/// Whether each layer is of the kind `other`. With no `layer_types`, `by_default` says.
std::vector<bool> read_layer_types(const HfConfig& config, const std::string& other,
                                   const std::function<bool(std::int64_t)>& by_default);
/// The same where by default every `period`th layer has full attention.
std::vector<bool> read_layer_types(const HfConfig& config, const std::string& other, std::int64_t period);

/// For a family with a rotary object for each kind of layer: a config with only that kind's, as Rotary reads it.
/// As in transformers, `rope_scaling` is for full attention alone. `theta_field` may be empty.
HfConfig with_rotary_of(const HfConfig& config, const std::string& layer_type, const std::string& theta_field,
                        double default_theta);

/// `sliding_window`, which a layer that slides needs.
std::int64_t read_needed_window(const HfConfig& config, std::optional<std::int64_t> fallback);

}  // namespace keel
