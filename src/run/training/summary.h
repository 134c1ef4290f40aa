#pragma once

#include "run/prepared_run.h"
#include "train/training_loop.h"

namespace keel {

/// The lines on the model, the data and the ranks with which training starts.
void introduce(const RankContext& context, const PreparedRun& prepared, const TrainingJob& job, const Model& model);

}  // namespace keel
