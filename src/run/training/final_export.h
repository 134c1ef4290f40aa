#pragma once

#include "train/training_loop.h"

namespace keel {

/// Writes model/ or adapter/ from the last checkpoint, unless this command `has_trained` nothing and it is there. All
/// ranks call it.
void export_final_model(const RankContext& context, const TrainingJob& job, const OutputFolder& output,
                        bool has_trained);

}  // namespace keel
