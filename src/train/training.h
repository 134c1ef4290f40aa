#pragma once

#include "train/inputs.h"

namespace keel {

/// `keel train`: checks every input, then trains, or resumes from the output folder's newest checkpoint. All ranks
/// call it.
void train(const RankContext& context);

}  // namespace keel
