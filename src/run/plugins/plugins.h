#pragma once

#include "base/registry.h"
#include "config/run_file.h"

namespace keel {

/// Gives the run its registry: keel's own entries, the `program`'s, and those of its `plugins`, which stay loaded until
/// the process ends. Refuses a setting that names no entry.
void load_plugins(RunFile& run, const Registration& program = nullptr);

}  // namespace keel
