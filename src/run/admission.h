#pragma once

#include "launch/launcher.h"
#include "run/inputs.h"

// The planning with which `keel train` and `keel eval` start. Where a function takes both, `run` is the context's, and
// gets the settings that are chosen. All ranks call those.
namespace keel {

/// Refuses, before any rank starts, a run that cannot fit whatever its data.
void refuse_before_launch(const RunFile& run, const Launch& launch);

/// Settles `parallel: auto`.
void choose_layout_together(RunFile& run, DataUse use, const RankContext& context);

/// Trains, if the run fits.
void train_within_plan(RunFile& run, const RankContext& context);

/// Evaluates, in the micro-batches that training would take.
void evaluate_as_planned(RunFile& run, const RankContext& context, bool untrained);

}  // namespace keel
