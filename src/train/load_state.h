#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/weights/pretrained.h"
#include "train/rank_context.h"

namespace keel {

/// Fills `state` from the checkpoint, or else from the weights, or else at random. All ranks call it.
void load_state(const RankContext& context, const std::optional<Checkpoint>& checkpoint,
                const std::optional<PretrainedWeights>& weights, ModelState& state);

/// Fills all of `state` but the frozen weights of which a checkpoint may have only rounded copies. All ranks call it.
void load_trained_state(const RankContext& context, const Checkpoint& checkpoint, ModelState& state);

}  // namespace keel
