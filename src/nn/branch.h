#pragma once

#include <string>
#include <vector>

#include "nn/architecture/split_dimension.h"
#include "nn/pass.h"

namespace keel {

/// What is known of a branch before it has parameters.
struct BranchTraits {
  /// No other branch has it, as it keys the dropout of the branch's result. The name of its last projection will do.
  std::string name;
  /// Multiply-adds for one token: fixed, and for each key that it attends to.
  double cost = 0;
  double cost_per_key = 0;
  std::int64_t window = 0;  ///< If above 0, the most keys that a token attends to.
  std::vector<SplitDimension> splits;
};

/// What a decoder layer adds to the residual, such as attention or an MLP. A branch's constructor takes a ModelBuilder
/// and its own arguments, and its `static BranchTraits traits()` takes those arguments alone.
class Branch {
 public:
  virtual ~Branch() = default;
  /// Both x and the result are [residual rows, hidden].
  virtual Tensor operator()(const Pass& pass, const Features& x) const = 0;
};

}  // namespace keel
