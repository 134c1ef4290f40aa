#pragma once

#include "run/training/ending.h"

namespace keel {

/// Writes model/ or adapter/ from the ending's result, unless this command `has_trained` nothing and it is there. All
/// ranks call it.
void export_final_model(const RankContext& context, const TrainingJob& job, const OutputFolder& output,
                        const Ending& ending, bool has_trained);

}  // namespace keel
