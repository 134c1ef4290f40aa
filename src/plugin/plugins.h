#pragma once

#include <functional>

#include "config/run_file.h"

namespace keel {

class HfConfig;

/// Adds entries to a registry, given the run's `plugin_options`.
using Registration = std::function<void(Registry&, const HfConfig& options)>;

/// Gives the run its registry: keel's own entries, the `program`'s, and those of its `plugins`, which stay loaded until
/// the process ends. Refuses a setting that names no entry.
void load_plugins(RunFile& run, const Registration& program = nullptr);

}  // namespace keel
