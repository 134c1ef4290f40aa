#pragma once

#include <functional>

#include "train/rank_context.h"

namespace keel {

/// What `model.path` must be for the result of the run in `source`, if that is an output folder; else `source` itself.
/// `is_output_dir` says that a run file named it as one.
fs::path find_trained_model(const fs::path& source, bool is_output_dir);

/// Loads the run's plug-ins, settles its precision, opens its device, and calls `work` as a lone, unwatched rank.
void run_for_generation(RunFile& run, Observer& observer, const std::function<void(const RankContext&)>& work);

}  // namespace keel
