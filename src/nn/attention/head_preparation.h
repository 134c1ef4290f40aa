#pragma once

#include "nn/layers.h"

namespace keel {

/// The norm and the rotation of attention's queries or keys, both optional, outside autograd.
class HeadPreparation {
 public:
  /// What attention takes, and what the backward pass needs.
  struct Prepared {
    Tensor values;
    Tensor norm_input;
    Tensor norm_statistics;
  };

  /// Of `heads` heads on all tensor ranks together.
  HeadPreparation(ModelBuilder& builder, const AttentionSpec& spec, std::int64_t heads,
                  const std::optional<NormSpec>& norm, std::shared_ptr<const Rotary> rotary);

  /// x is strided. With no norm, it is overwritten.
  Prepared prepare(const Pass& pass, const Tensor& x) const;
  /// Replaces the gradient of the values by that of x.
  void pass_back(const Pass& pass, const Prepared& prepared, const Tensor& gradient, bool is_turned_back) const;

 private:
  // For a norm over the heads of several tensor ranks.
  Prepared normalise_together(const Pass& pass, const Tensor& x) const;
  void pass_back_together(const Pass& pass, const Prepared& prepared, const Tensor& gradient) const;
  /// [rows, 1]: the mean of a * b over all ranks' columns, each copy of which counts for a part.
  Tensor mean_product(const Pass& pass, const Tensor& a, const Tensor& b) const;

  std::optional<ops::NormWeights> norm_;
  std::int64_t all_columns_ = 0;  // that the ranks hold together, copies included, if the norm spans several
  std::shared_ptr<const Rotary> rotary_;
};

}  // namespace keel
