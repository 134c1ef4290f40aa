#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/reporter.h"
#include "comm/placement.h"
#include "comm/visible_devices.h"
#include "config/run_file.h"
#include "launch/hostfile.h"
#include "launch/supervisor/process.h"

namespace keel {

struct PlanTarget;

struct Launch {
  int ranks = 1;
  int ranks_per_machine = 0;  ///< 0 if they differ.
  std::vector<ProcessSpec> processes;
};

/// KEEL_MPIRUN, or the one that keel was built with.
std::string find_mpirun();

/// The slots of `hosts` that the filters and the number of ranks leave.
Hosts choose_hosts(const LaunchConfig& options, Hosts hosts);

/// By -n or a hostfile, if the run has either.
std::optional<std::int64_t> ranks_asked_for(const RunFile& run);
/// The ranks that a plan of the run is for.
PlanTarget plan_target(const RunFile& run);

/// The processes that run `command` on every rank: the ranks themselves, or mpirun if some are on other machines.
Launch plan_launch(const RunFile& run, const VisibleDevices& devices, const std::vector<std::string>& command,
                   Reporter& reporter);

/// When another launcher has started this process, that decides the ranks. Refuses flags that say otherwise, and adds
/// a remark on files that do.
void yield_to_launcher(RunFile& run, const Placement& placement);

}  // namespace keel
