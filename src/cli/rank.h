#pragma once

#include "base/error.h"
#include "cli/arguments.h"
#include "comm/placement.h"

namespace keel {

/// Does one rank's part of `train` or `eval`. It reports any error itself, so that the user reads it once.
ExitStatus run_rank(const RunCommand& command, const Placement& placement);

/// The exception being handled, as a message for the user with no stack trace.
Error current_error();

}  // namespace keel
