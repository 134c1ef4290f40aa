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

/// "in pieces of up to 1,024 tokens, to save memory", or nothing if the job's micro-batches run whole.
std::string describe_pieces(const Job& job);

/// "once an update (memory.whole_gradients=1, the most that fits)". It is empty where there is nothing to choose.
std::string describe_reductions(const Job& job);

/// "parallel: auto chose parallel.zero=1."
std::string describe_choice(const std::vector<Assignment>& chosen);

}  // namespace keel
