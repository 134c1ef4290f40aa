#pragma once

#include "config/run_file.h"

namespace keel {

/// The run's remarks, and a warning for each setting that changes nothing in it. ZeRO shards over `shards` ranks.
void report_idle_settings(const RunFile& run, int shards, Reporter& reporter);

}  // namespace keel
