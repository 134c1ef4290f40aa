#pragma once

#include "config/run_file.h"
#include "nn/head/losses.h"

namespace keel {

void add_built_in_losses_and_metrics(Registry& registry);

/// What a run computes from the logits besides the cross-entropy.
struct Objective {
  struct Measure {
    std::string name;  ///< In metrics.jsonl.
    TokenFunction function;
    std::string culprit;

    /// The function's result, checked.
    Tensor operator()(const LogitChunk& chunk) const;
  };

  std::vector<Measure> measures;
  bool first_is_loss = false;  ///< The others are computed in evaluations only.
};

/// Null if the run asks for nothing but the cross-entropy, which has a fused kernel.
std::shared_ptr<const Objective> make_objective(const RunFile& run);

}  // namespace keel
