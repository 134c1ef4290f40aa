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

std::unique_ptr<Optimizer> make_optimizer(const OptimizerConfig& config) {
  if (config.name == OptimizerName::sgd) return std::make_unique<Sgd>(config);
  return std::make_unique<AdamW>(config);
}

}  // namespace keel
