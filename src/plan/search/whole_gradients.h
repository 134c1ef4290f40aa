#pragma once

#include "plan/plan.h"
#include "plan/search/sketch.h"

// The choice of `memory.whole_gradients`, where a run leaves it open.
namespace keel {

/// The share is chosen in so many steps. They are few, as it changes a run's bits and free memory varies a little.
constexpr int whole_gradient_steps = 8;

/// Whether it is open, would spare reductions, and has memory that is the run's to fill: an accelerator's, or up to
/// `memory.limit`. A CPU's is shared with the whole machine, and a run that offloads everything wants none filled.
bool chooses_whole_gradients(const Job& job);

/// The plan with the largest share that fits with some memory to spare. It must have none chosen yet.
Plan with_whole_gradients(Plan plan, Rehearser& rehearser);
/// The same from a sketch.
Job with_whole_gradients(Job job, Sketcher& sketcher);

}  // namespace keel
