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

/// An update rule. It holds no state: the engine owns that, and may hand over any stretch of a parameter.
class Optimizer {
 public:
  virtual ~Optimizer() = default;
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
};

void add_built_in_optimizers(Registry& registry);

/// Refuses a name that is not registered.
void take_optimizer_defaults(RunFile& run, const Registry& registry);

std::unique_ptr<Optimizer> make_optimizer(const OptimizerConfig& config, const Registry& registry);

}  // namespace keel
