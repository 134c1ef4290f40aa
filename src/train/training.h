#pragma once

#include "train/training_loop.h"

namespace keel {

/// Refuses a run that does not fit, or returns the bytes of device memory to hold for it. All ranks call it, before
/// any weight is read.
using Admission = std::function<std::int64_t(const Architecture&, const TrainingJob&)>;

/// `keel train`: checks every input, then trains, or resumes from the output folder's newest checkpoint. All ranks
/// call it.
void train(const RankContext& context, const Admission& admit);

}  // namespace keel
