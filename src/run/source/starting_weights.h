#pragma once

#include "run/source/model_source.h"
#include "train/rank_context.h"

namespace keel {

/// The weights that the run starts from or, given one of its checkpoints, that it once started from. Empty for random
/// ones. All ranks call it.
std::optional<PretrainedWeights> open_starting_weights(const RankContext& context, ModelSource& model,
                                                       const std::optional<Checkpoint>& own);

}  // namespace keel
