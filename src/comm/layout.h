#pragma once

#include "comm/mesh.h"
#include "config/run_file.h"

namespace keel {

/// The layout that the run asks for, or an error with the arithmetic. `ranks_per_node` is 0 if the machines
/// hold different numbers of ranks.
Layout make_layout(const RunFile& run, int ranks, int ranks_per_node);

/// The divisors of `number`, as text.
std::string list_divisors(std::int64_t number);

}  // namespace keel
