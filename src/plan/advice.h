#pragma once

#include "base/error.h"
#include "plan/plan.h"

namespace keel {

/// A plan, and the settings that lead to it from a run's own.
struct Proposal {
  Plan plan;
  std::vector<Assignment> changes;
};

/// "parallel.zero=3 memory.recompute=full"
std::string as_overrides(const std::vector<Assignment>& changes);

/// `parallel: auto`: the fastest plan that fits and keeps the settings that the run gives.
std::optional<Proposal> choose_automatically(const RunFile& run, const Job& job, Rehearser& rehearser);

/// For a job that does not fit, the fastest that does: on its ranks or, failing that, on more of their kind.
std::optional<Proposal> find_remedy(const RunFile& run, const Job& job, Rehearser& rehearser);

/// The sums of a plan that does not fit, and what to do.
Error refusal(const Plan& plan, const std::optional<Proposal>& remedy);

/// Refuses a run whose checkpoints and model would fill the disk. `saves` is how many checkpoints it will write.
void require_disk_space(const Plan& plan, std::int64_t saves, bool writes_output);

}  // namespace keel
