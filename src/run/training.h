#pragma once

#include "train/training_loop.h"

namespace keel {

/// Holds a run to its memory, and settles its micro-batch. All ranks make each call, before any weight is read.
class Admission {
 public:
  virtual ~Admission() = default;
  /// Refuses a run that does not fit by its plan.
  virtual void admit(const Architecture& architecture, const TrainingJob& job) = 0;
  /// Once the run has all its groups: does the same by the memory that they have left, and returns the bytes of device
  /// memory to hold for its tensors.
  virtual std::int64_t confirm() = 0;
};

/// `keel train`: checks every input, then trains, or resumes from the output folder's newest checkpoint. All ranks
/// call it.
void train(const RankContext& context, Admission& admission);

}  // namespace keel
