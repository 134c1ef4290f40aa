#include "optim/rules.h"

#include "optim/choice.h"

namespace keel {
namespace {

std::vector<std::string> checked(SettingKeys keys) { return {keys.begin(), keys.end()}; }

}  // namespace

void add_built_in_optimizers(Registry& registry) {
  registry.add("adamw", OptimizerKind{.make = make_adamw, .unused = checked({"optimizer.momentum"})});
  registry.add("sgd",
               OptimizerKind{.make = make_sgd,
                             .unused = checked({"optimizer.betas", "optimizer.eps"}),
                             .is_stateless = [](const OptimizerConfig& config) { return config.momentum == 0; }});
  registry.add("lion", OptimizerKind{.make = make_lion,
                                     .defaults = {"optimizer.betas=[0.9, 0.99]"},
                                     .unused = checked({"optimizer.eps", "optimizer.momentum"})});
  registry.add("muon", OptimizerKind{.make = make_muon, .defaults = {"optimizer.momentum=0.95"}});
  const std::vector<std::string> of_moments = checked({"optimizer.betas", "optimizer.eps", "optimizer.momentum"});
  registry.add("lomo", OptimizerKind{.make = make_lomo,
                                     .unused = of_moments,
                                     .is_stateless = [](const OptimizerConfig&) { return true; }});
  registry.add("adalomo", OptimizerKind{.make = make_adalomo, .unused = of_moments});
}

}  // namespace keel
