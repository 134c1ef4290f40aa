#pragma once

#include "config/run_file.h"
#include "optim/optimizer.h"

// The run's optimizer, from the registry.
namespace keel {

void add_built_in_optimizers(Registry& registry);

/// Refuses a name that is not registered.
void take_optimizer_defaults(RunFile& run, const Registry& registry);

/// Those that the run's optimizer has no use for.
std::vector<IdleSetting> idle_optimizer_settings(const RunConfig& config, const Registry& registry);

std::unique_ptr<Optimizer> make_optimizer(const OptimizerConfig& config, const Registry& registry);

/// Null if it is not one, or if `optimizer` is null.
inline const TensorOptimizer* as_tensor_optimizer(const Optimizer* optimizer) {
  return dynamic_cast<const TensorOptimizer*>(optimizer);
}

}  // namespace keel
