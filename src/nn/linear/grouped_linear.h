#pragma once

#include "nn/linear/linear.h"

namespace keel {

/// One projection of all the experts of a layer. The weights of those that this rank holds are one parameter
/// [experts, out, in], and GroupedWork runs them.
class GroupedLinear {
 public:
  /// Rows that go through one expert, which is counted from the first that this rank holds.
  struct Run {
    std::int64_t expert = 0;
    Range rows;
  };

  /// In a spec's name, "{}" stands for the expert's number. Several specs are merged, as in a MergedLinear.
  GroupedLinear(ModelBuilder& builder, const std::vector<LinearSpec>& specs, const LinearShape& shape,
                std::int64_t experts);

  std::int64_t outputs() const { return held_.front().outputs(); }
  /// That expert's, or null. LinearWork does not add a row-parallel one: every tensor rank is to add an equal share.
  const LinearTerm* bias_of(std::int64_t expert) const {
    return held_[expert].biases_.empty() ? nullptr : held_[expert].biases_.data();
  }
  /// That parameter, if the layer is nothing but a product with it: no format, bias or adapter. Otherwise null.
  Parameter* plain_stack() const;
  bool has_adapters() const;
  bool trains_a_weight() const { return held_.front().trains_a_weight(); }

 private:
  friend class LinearWork;

  /// Makes one parameter of each of those terms of all the held experts, if the builder allows it.
  void stack(ModelBuilder& builder, std::vector<LinearTerm> Linear::* terms);

  std::vector<Linear> held_;
};

}  // namespace keel
