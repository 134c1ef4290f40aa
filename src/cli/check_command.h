#pragma once

#include "base/error.h"
#include "cli/arguments.h"

namespace keel {

/// Lists what training would make of the run's data, and then throws if training would refuse the run.
ExitStatus run_check(const CheckCommand& command);

}  // namespace keel
