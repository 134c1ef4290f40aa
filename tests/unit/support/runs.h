#pragma once

#include "nn/architecture/architecture.h"
#include "nn/model.h"
#include "run/plugins/plugins.h"

namespace keel {

/// The defaults with overrides, and keel's own registry.
inline RunFile loaded_run(const std::vector<std::string>& overrides = {}) {
  RunFile run = run_from_overrides(overrides);
  load_plugins(run);
  return run;
}

inline Architecture built_in_architecture(const HfConfig& config) {
  return read_architecture(config, *loaded_run().registry);
}

}  // namespace keel
