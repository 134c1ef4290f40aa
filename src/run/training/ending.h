#pragma once

#include "train/training_loop.h"

// Where a run ends by its evaluations, and which of its models is then its result.
namespace keel {

struct Ending {
  std::int64_t last_step = 0;
  std::int64_t result_step = 0;
};

/// Refuses `eval.patience` and `output.best` in a run that would give them nothing to go by.
void require_evaluations(const TrainingJob& job, const RunFile& run);

/// For a run whose newest checkpoint is at `position`. Empty if it has further to go. All ranks call it.
std::optional<Ending> find_ending(const TrainingJob& job, const RunPosition& position, const OutputFolder& output,
                                  const World& world);

}  // namespace keel
