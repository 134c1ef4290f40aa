#pragma once

#include <functional>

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

}  // namespace keel
