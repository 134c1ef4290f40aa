#pragma once

#include "base/registry.h"
#include "config/run_file.h"
#include "device/accelerator.h"
#include "models/families.h"
#include "nn/architecture/architecture.h"
#include "nn/head/objective.h"
#include "nn/model.h"
#include "optim/choice.h"

namespace keel {

/// The defaults with overrides, and keel's own entries up to the optimizers, so that a test need not link to run/.
inline RunFile loaded_run(const std::vector<std::string>& overrides = {}, void (*add_more)(Registry&) = nullptr) {
  RunFile run = run_from_overrides(overrides);
  const auto registry = std::make_shared<Registry>();
  add_built_in_devices(*registry);
  add_built_in_families(*registry);
  add_built_in_losses_and_metrics(*registry);
  add_built_in_optimizers(*registry);
  if (add_more != nullptr) add_more(*registry);
  take_optimizer_defaults(run, *registry);
  run.registry = registry;
  return run;
}

inline Architecture built_in_architecture(const HfConfig& config) {
  return read_architecture(config, *loaded_run().registry);
}

}  // namespace keel
