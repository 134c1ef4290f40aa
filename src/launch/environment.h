#pragma once

#include <functional>
#include <optional>
#include <string>

#include "comm/placement.h"

namespace keel {

/// Set for the ranks that keel itself starts: "mpirun", or "direct".
constexpr const char* supervised_variable = "KEEL_SUPERVISED";
/// The hostfile slots of one machine's ranks, as "0,2,3".
constexpr const char* slots_variable = "KEEL_SLOTS";

using VariableReader = std::function<std::optional<std::string>(const char*)>;

/// This process's place, if mpirun, srun or torchrun started it as one of a run's ranks.
std::optional<Placement> placement_from_environment(const VariableReader& variable);

bool is_supervised();

}  // namespace keel
