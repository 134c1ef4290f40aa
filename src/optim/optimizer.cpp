#include "optim/optimizer.h"

namespace keel {
namespace {

class AdamW final : public Optimizer {
 public:
  explicit AdamW(const OptimizerConfig& config) : config_(config) {}

  std::vector<std::string> state_names() const override { return {"mean", "variance"}; }

  void update(const Kernels& kernels, const UpdateSettings& settings, bool is_matrix, const UpdateTensors& tensors,
              const std::vector<Tensor>& state) const override {
    const AdamWStep step{.lr = settings.lr,
                         .beta1 = config_.betas[0],
                         .beta2 = config_.betas[1],
                         .eps = config_.eps,
                         .weight_decay = is_matrix || config_.decay_all ? settings.weight_decay : 0,
                         .count = settings.count,
                         .gradient_scale = settings.gradient_scale};
    kernels.adamw(step, tensors, state[0], state[1]);
  }

 private:
  OptimizerConfig config_;
};

class Sgd final : public Optimizer {
 public:
  explicit Sgd(const OptimizerConfig& config) : config_(config) {}

  std::vector<std::string> state_names() const override {
    if (config_.momentum == 0) return {};
    return {"velocity"};
  }

  void update(const Kernels& kernels, const UpdateSettings& settings, bool is_matrix, const UpdateTensors& tensors,
              const std::vector<Tensor>& state) const override {
    kernels.sgd({settings.lr, config_.momentum, is_matrix || config_.decay_all ? settings.weight_decay : 0,
                 settings.gradient_scale},
                tensors, state.empty() ? Tensor() : state[0]);
  }

 private:
  OptimizerConfig config_;
};

}  // namespace

void add_built_in_optimizers(Registry& registry) {
  registry.add("adamw", OptimizerKind{[](const OptimizerConfig& config) { return std::make_unique<AdamW>(config); }});
  registry.add("sgd", OptimizerKind{[](const OptimizerConfig& config) { return std::make_unique<Sgd>(config); }});
}

std::unique_ptr<Optimizer> make_optimizer(const OptimizerConfig& config, const Registry& registry) {
  const auto& entry = registry.at<OptimizerKind>(config.name, "optimizer.name");
  return call_foreign(registry.describe_foreign<OptimizerKind>(config.name), [&] { return entry.make(config); });
}

}  // namespace keel
