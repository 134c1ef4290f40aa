#pragma once

#include "train/rank_context.h"

namespace keel {

/// For the supervisor of CPU ranks on this machine: refuses, before any starts, a run that cannot fit whatever its
/// data.
void refuse_before_launch(RunFile& run, int ranks);

/// `keel train`: checks every input, then trains, or resumes from the output folder's newest checkpoint. All ranks
/// call it. `run` is the context's, and gets the settings that are chosen. Unless it `was_checked` before the launch,
/// the first rank does that.
void train_run(RunFile& run, const RankContext& context, bool was_checked);

}  // namespace keel
