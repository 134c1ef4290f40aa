#pragma once

#include <functional>

#include "base/files.h"
#include "config/run_file.h"

namespace keel {

/// Calls `load` for those of this installation's files lib/keel/libkeel_device_NAME.so that the run's `device` may
/// need: the one that it names, or for `auto` each in turn until `registry` has a kind with devices.
void load_installed_devices(RunFile& run, const Registry& registry, const std::function<void(const fs::path&)>& load);

}  // namespace keel
