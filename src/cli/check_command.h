#pragma once

#include "base/error.h"
#include "cli/arguments.h"

namespace keel {

ExitStatus run_check(const CheckCommand& command);

}  // namespace keel
