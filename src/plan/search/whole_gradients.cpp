#include "plan/search/whole_gradients.h"

namespace keel {
namespace {

/// A run that would fit without them is not taken to the brink, where an allowance that is too low would end it.
Job with_memory_to_spare(Job job) {
  for (std::optional<Allowance>* limit : {&job.cluster.rank_limit, &job.cluster.machine_limit}) {
    if (*limit) (*limit)->bytes -= (*limit)->bytes / 20;
  }
  return job;
}

/// The last share that `fits` accepts is the result.
double largest_share(const std::function<bool(double)>& fits) {
  if (fits(1)) return 1;
  int fitting = 0;
  for (int too_many = whole_gradient_steps; too_many - fitting > 1;) {
    const int middle = (fitting + too_many) / 2;
    (fits(static_cast<double>(middle) / whole_gradient_steps) ? fitting : too_many) = middle;
  }
  return static_cast<double>(fitting) / whole_gradient_steps;
}

}  // namespace

bool chooses_whole_gradients(const Job& job) {
  const MemoryConfig& memory = job.config.memory;
  return !memory.whole_gradients && job.shards_gradients() && job.micro_batches() > 1 &&
         memory.offload != Offload::all && (job.cluster.hardware.is_accelerator || memory.limit);
}

Plan with_whole_gradients(Plan plan, Rehearser& rehearser) {
  if (!chooses_whole_gradients(plan.job) || !plan.fits()) return plan;
  Job trial = with_memory_to_spare(plan.job);
  largest_share([&](double share) {
    trial.chosen_whole_gradients = share;
    Plan fuller = make_plan(trial, rehearser);
    if (!fuller.fits()) return false;
    fuller.job.cluster = plan.job.cluster;
    plan = std::move(fuller);
    return true;
  });
  return plan;
}

Job with_whole_gradients(Job job, Sketcher& sketcher) {
  if (!chooses_whole_gradients(job)) return job;
  Job trial = with_memory_to_spare(job);
  job.chosen_whole_gradients = largest_share([&](double share) {
    trial.chosen_whole_gradients = share;
    return sketcher.fits(trial);
  });
  return job;
}

}  // namespace keel
