#pragma once

#include "checkpoint/weights/found_tensor.h"

namespace keel {

/// Replaces each tensor that holds all of a layer's experts by one for each projection of each, and returns the former.
FoundTensors unstack_experts(FoundTensors& found);

}  // namespace keel
