#pragma once

#include <functional>

#include "config/run_file.h"
#include "kernels/kernels.h"

namespace keel {

/// Some tokens' predictions over the whole vocabulary, whatever the layout.
struct LogitChunk {
  Tensor logits;   ///< [rows, vocabulary] fp32
  Tensor targets;  ///< [rows] int64
};

/// A number for each row, [rows], which depends on that row alone. It is written with ATen's operations and reads no
/// tensor's values, as a plan runs it on tensors that have none.
using TokenFunction = std::function<Tensor(const LogitChunk&)>;

/// In the registry, under a value for `train.loss`. Training minimises its mean over a batch's labelled tokens.
struct Loss {
  static constexpr const char* kind = "loss";
  TokenFunction of_tokens;
};

/// In the registry, under a value for `eval.metrics`. An evaluation reports its mean over the labelled tokens.
struct Metric {
  static constexpr const char* kind = "metric";
  TokenFunction of_tokens;
};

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
