#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/launch/process.h"
#include "comm/placement.h"

namespace keel {

struct LaunchOptions {
  std::optional<int> ranks;  ///< Over all machines.
  std::optional<std::string> hostfile;
  std::optional<std::string> include;
  std::optional<std::string> exclude;
  // For one launch on each machine.
  std::optional<int> machines;
  std::optional<int> machine_rank;
  std::optional<std::string> master_address;
  int master_port = 29500;

  bool names_machines() const { return hostfile || include || exclude || machines; }
  bool is_one_process() const { return ranks.value_or(1) == 1 && !names_machines(); }
};

struct Launch {
  int ranks = 1;
  int ranks_per_machine = 0;  ///< 0 if they differ.
  std::vector<ProcessSpec> processes;
};

/// The processes that run `command` on every rank: mpirun, or on GPUs with no hostfile the ranks themselves.
/// `accelerators` is this machine's count, and 0 for a run on CPUs.
Launch plan_launch(const LaunchOptions& options, int accelerators, const std::vector<std::string>& command);

/// Refuses options that contradict the launcher that has already started this process.
void require_no_second_launch(const LaunchOptions& options, const Placement& placement);

}  // namespace keel
