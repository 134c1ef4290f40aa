#pragma once

#include "cli/arguments.h"
#include "cli/console.h"
#include "cli/launch/launcher.h"
#include "train/inputs.h"

// `keel plan`, and the planning with which `keel train` starts.
namespace keel {

void run_plan(const PlanCommand& command, Console& console);

/// Refuses, before any rank starts, a run that cannot fit whatever its data.
void refuse_before_launch(const RunFile& run, const Launch& launch);

/// Settles `parallel: auto` in `run`, which is the context's. All ranks call it.
void choose_layout_together(RunFile& run, DataUse use, const RankContext& context);

/// Trains, if the run fits. All ranks call it.
void train_within_plan(const RankContext& context);

}  // namespace keel
