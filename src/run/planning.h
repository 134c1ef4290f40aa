#pragma once

#include "plan/display.h"
#include "run/prepared_run.h"

namespace keel {

/// What a run is planned for, without being started.
struct PlanTarget {
  int ranks = 1;
  std::optional<int> ranks_per_machine;  ///< By default they fill the usual machine.
  std::optional<std::string> hardware;   ///< By default this machine's.
};

/// `keel plan`, a dry run that reads no data and no weights. The result refers to `prepared`, and may not fit.
PlanReport plan_run(PreparedRun& prepared, const PlanTarget& target);

}  // namespace keel
