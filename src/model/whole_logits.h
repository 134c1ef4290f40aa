#pragma once

#include "model/objective.h"
#include "model/pass.h"

namespace keel {

/// Whether this pass has any function of its objective to compute.
bool needs_whole_logits(const Pass& pass);

/// Shows chunks of logits to the functions of a pass's objective. Every tensor rank gathers the other ranks' words and
/// computes the same. Short chunks are padded, so that the functions always allocate alike.
class WholeLogits {
 public:
  WholeLogits(const Pass& pass, std::int64_t most_rows, std::int64_t vocabulary);

  /// Adds to the pass's `measures`. `own` is [rows, this rank's words]. In training it returns the gradient of
  /// `gradient_scale` times the loss, shaped like `own`.
  Tensor measure(const Tensor& own, const Tensor& targets, double gradient_scale) const;

 private:
  Range words_of(int rank) const;
  Tensor gather(const Tensor& own) const;

  const Pass& pass_;
  std::int64_t most_rows_;
  std::int64_t vocabulary_;
};

}  // namespace keel
