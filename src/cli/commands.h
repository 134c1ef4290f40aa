#pragma once

#include <string>
#include <vector>

#include "base/error.h"

namespace keel {

/// The whole program. `words` are those after its name. It throws nothing.
ExitStatus run_command_line(const std::vector<std::string>& words);

}  // namespace keel
