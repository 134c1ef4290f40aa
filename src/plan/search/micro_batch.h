#pragma once

#include "plan/plan.h"

// The choice of `train.micro_batch`, where a run leaves it open.
namespace keel {

/// The sizes worth trying, from 1 up. Each is about twice the last, and cuts a rank's share of the batch evenly.
std::vector<std::int64_t> micro_batch_ladder(Job job);

/// The job's plan. If the job leaves the micro-batch open, it has the smallest that is about as fast as any that fits,
/// or 1 if none does. Whole gradients are chosen with it.
/// The optional `known` is its plan with some size, and with no whole gradients chosen.
Plan plan_with_micro_batch(Job job, Rehearser& rehearser, const Plan* known = nullptr);

}  // namespace keel
