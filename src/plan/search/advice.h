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
/// An accelerator's run in fp32 is given bf16 where that spares it offload or more ranks.
std::optional<Proposal> find_remedy(const RunFile& run, const Job& job, Rehearser& rehearser);

/// For `plan`, which fits the job in fp32 on an accelerator: a much faster one in bf16, with no offload if that can be.
std::optional<Proposal> advise_bf16(const RunFile& run, const Job& job, const Plan& plan, Rehearser& rehearser);

/// The sums of a plan that does not fit, and what to do.
Error refusal(const Plan& plan, const std::optional<Proposal>& remedy);

/// Refuses a run whose checkpoints and model would fill the disk. `saves` is how many checkpoints it will write.
void require_disk_space(const Plan& plan, std::int64_t saves, bool writes_output);

}  // namespace keel
