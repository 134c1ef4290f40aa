#pragma once

#include "base/reporter.h"
#include "config/run_file.h"
#include "nn/architecture/hf_config.h"

namespace keel {

/// The folder that holds the config.json of `model.path`, after any download; empty if that is not set.
fs::path locate_folder(const ModelConfig& settings, Reporter& reporter);

/// That config.json with the changes of `model.config`, or those alone if there is none.
HfConfig read_config(const fs::path& folder, const RunFile& run, bool replaces_objects, Reporter& reporter);

}  // namespace keel
