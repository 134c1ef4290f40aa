#pragma once

#include "nn/builder.h"
#include "nn/head/objective.h"

namespace keel {

/// A run's objective, with a statistic for each of its measures.
struct DeclaredObjective {
  explicit DeclaredObjective(ModelBuilder& builder);

  /// Whether that pass has any of its functions to compute.
  bool needs_whole_logits(const Pass& pass) const;

  std::shared_ptr<const Objective> functions;  ///< Null for the cross-entropy alone.
  std::vector<Statistic> sums;
};

/// Shows chunks of logits to the functions of an objective. Every tensor rank gathers the other ranks' logits and
/// computes the same. Short chunks are padded, so that the functions always allocate alike.
class WholeLogits {
 public:
  WholeLogits(const Pass& pass, const DeclaredObjective& objective, std::int64_t most_rows, std::int64_t vocabulary);

  /// Adds to the objective's sums. `own` is [rows, this rank's vocabulary]. In training it returns the gradient of
  /// `gradient_scale` times the loss, shaped like `own`.
  Tensor measure(const Tensor& own, const Tensor& targets, double gradient_scale) const;

 private:
  Range share_of_rank(int rank) const;
  Tensor gather(const Tensor& own) const;

  const Pass& pass_;
  const DeclaredObjective& objective_;
  std::int64_t most_rows_;
  std::int64_t vocabulary_;
};

}  // namespace keel
