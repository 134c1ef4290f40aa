#pragma once

#include <string>

#include "plan/search/advice.h"

namespace keel {

/// What `keel plan` found.
struct PlanReport {
  Plan plan;
  std::optional<std::vector<Assignment>> chosen;  ///< By `parallel: auto`.
  std::optional<Proposal> remedy;
  std::optional<Proposal> advice;  ///< A faster precision.
  std::string precision;           ///< With the reason, if keel chose it.
};

std::string plan_as_table(const PlanReport& report);
std::string plan_as_json(const PlanReport& report);

/// "train.micro_batch=4, the fastest that fits"
std::string describe_micro_batch(const Job& job);

/// "once an update (memory.whole_gradients=1, the most that fits)". It is empty where there is nothing to choose.
std::string describe_reductions(const Job& job);

/// "parallel: auto chose parallel.zero=1."
std::string describe_choice(const std::vector<Assignment>& chosen);

}  // namespace keel
