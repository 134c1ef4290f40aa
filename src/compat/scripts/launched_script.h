#pragma once

#include "config/run_file.h"

namespace keel {

/// Refuses a launch line's Python file if it registers functions of its own. Otherwise it remarks that it is not run.
void examine_script(const fs::path& script, RunFile& run);

}  // namespace keel
