#pragma once

#include "models/edits/edit.h"

namespace keel {

/// `model.experts`: the MLPs of `model.expert_layers` become experts, each a copy. The family becomes the one of
/// transformers' that computes the same: Mixtral, Qwen3-MoE, or else Qwen2-MoE with an empty shared expert.
EditStep upcycle;

}  // namespace keel
