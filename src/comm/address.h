#pragma once

#include <functional>
#include <string>
#include <vector>

#include "comm/placement.h"

// Which one of this machine's addresses a run listens on. All results are numeric.
namespace keel {

constexpr const char* loopback_address = "127.0.0.1";
/// Names from the hostfile, with commas between them: this host's first, then some others.
constexpr const char* host_names_variable = "KEEL_HOST_NAMES";

/// Returns every rank's text, by rank. All ranks call it.
using Gather = std::function<std::vector<std::string>(const std::string&)>;

/// Loopback if the run has one machine. Otherwise the address on the interface that NCCL or MPI was told to use, or
/// else on the one that leads to the run's hosts. All ranks call it, and those that do not listen get "".
std::string address_in_run(const Placement& placement, const Gather& gather, bool listens);

/// The address at which callers arrive who know this machine as `name`.
std::string own_address_called(const std::string& name);

bool is_this_machine(const std::string& name);

}  // namespace keel
