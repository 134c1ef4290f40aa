#pragma once

#include <string>

#include "plan/advice.h"

namespace keel {

/// What `keel plan` found.
struct PlanReport {
  Plan plan;
  std::optional<std::vector<Assignment>> chosen;  ///< By `parallel: auto`.
  std::optional<Proposal> remedy;
};

std::string plan_as_table(const PlanReport& report);
std::string plan_as_json(const PlanReport& report);

/// "parallel: auto chose parallel.zero=1."
std::string describe_choice(const std::vector<Assignment>& chosen);

}  // namespace keel
