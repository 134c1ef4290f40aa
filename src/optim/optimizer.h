#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/registry.h"
#include "config/run_file.h"
#include "kernels/kernels.h"

namespace keel {

struct UpdateSettings {
  double lr = 0;
  std::int64_t count = 1;  ///< Updates applied so far, this one included.
  double gradient_scale = 1;
  double weight_decay = 0;
};

/// The ways in which the engine can apply a batch's gradient, once it has measured it.
struct UpdateSteps {
  std::function<void(const UpdateSettings&)> from_kept_gradients;
  /// Where none are kept: runs the batch again, and updates each block as soon as its gradients are complete.
  std::function<void(const UpdateSettings&)> in_another_pass;
};

/// What the engine keeps for an optimizer, and how an update goes.
struct UpdatePolicy {
  /// If not, all micro-batches pass a block together, and its gradients are freed as soon as they have been used.
  bool keeps_gradients = true;
  /// If not, 16-bit weights are updated in place on the device, with stochastic rounding.
  bool keeps_master_weights = true;
  void (*update)(const UpdateSteps&, const UpdateSettings&) =
      [](const UpdateSteps& steps, const UpdateSettings& settings) { steps.from_kept_gradients(settings); };
};

/// An update rule. It holds no state: the engine owns that, and may hand over any stretch of a parameter.
class Optimizer {
 public:
  virtual ~Optimizer() = default;
  virtual UpdatePolicy policy() const { return {}; }
  /// The fp32 tensors that it keeps for each parameter, starting at zero. Checkpoints store them by these names.
  virtual std::vector<std::string> state_names() const = 0;
  virtual void update(const Kernels& kernels, const UpdateSettings& settings, bool is_matrix,
                      const UpdateTensors& tensors, const std::vector<Tensor>& state) const = 0;
};

/// In the registry, under a value for `optimizer.name`.
struct OptimizerKind {
  static constexpr const char* kind = "optimizer";
  std::function<std::unique_ptr<Optimizer>(const OptimizerConfig&)> make;
  /// Where its defaults are not keel's, as overrides such as "optimizer.momentum=0.95".
  std::vector<std::string> defaults = {};
  /// The settings that it does not read, such as "optimizer.betas". A run that gives one is warned.
  std::vector<SettingKey> unused = {};
  /// Optional. Whether it keeps no state with these settings, so that `optimizer.state` has no effect.
  std::function<bool(const OptimizerConfig&)> is_stateless = nullptr;
};

void add_built_in_optimizers(Registry& registry);

/// Refuses a name that is not registered.
void take_optimizer_defaults(RunFile& run, const Registry& registry);

/// Those that the run's optimizer has no use for.
std::vector<IdleSetting> idle_optimizer_settings(const RunConfig& config, const Registry& registry);

std::unique_ptr<Optimizer> make_optimizer(const OptimizerConfig& config, const Registry& registry);

}  // namespace keel
