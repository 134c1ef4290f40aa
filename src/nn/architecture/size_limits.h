#pragma once

#include "nn/architecture/architecture.h"

// These refuse sizes that no model has, before they fill the memory or overflow a count.
namespace keel {

std::int64_t read_layer_count(const HfConfig& config, const char* field = "num_hidden_layers");

/// `head_size` is at most 2^16, or the hidden size over the heads.
void require_countable(const HfConfig& config, const Architecture& model, const char* hidden_field,
                       std::int64_t head_size);

}  // namespace keel
