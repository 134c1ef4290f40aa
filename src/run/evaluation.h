#pragma once

#include "train/rank_context.h"

namespace keel {

/// `keel eval`: the loss on the validation data of the run's newest checkpoint or, if there is none or `untrained` is
/// set, of the model that it starts from. All ranks call it. It writes nothing to the output folder. `run` is the
/// context's.
void evaluate_run(RunFile& run, const RankContext& context, bool untrained);

}  // namespace keel
