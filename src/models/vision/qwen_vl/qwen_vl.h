#pragma once

#include "base/registry.h"

namespace keel {

/// Qwen2.5-VL, Qwen3-VL, and Qwen3.5 with its tower.
void add_qwen_vl_families(Registry& registry);

}  // namespace keel
