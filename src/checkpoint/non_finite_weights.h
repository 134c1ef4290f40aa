#pragma once

#include <map>
#include <string>

#include "base/reporter.h"
#include "comm/world.h"
#include "engine/model_state.h"

namespace keel {

/// Finds the weights that are NaN or infinite.
class NonFiniteWeights {
 public:
  /// `values` are the box `box` of the tensor `name`. Returns how many of them are not finite.
  std::int64_t look_at(const std::string& name, const Box& box, const Tensor& values);
  /// Adds what the other ranks found. All ranks call it.
  void gather(const World& world);

  std::int64_t count() const;
  /// Such as "a value that is not finite (NaN or infinite) in row 7 of `lm_head.weight`".
  std::string describe() const;

 private:
  struct Finding {
    std::int64_t first_row = 0;
    std::int64_t count = 0;
  };
  void add(const std::string& name, Finding finding);

  std::map<std::string, Finding> by_tensor_;
};

/// Warns if any weight is not finite, and returns how many are not. All ranks call it.
std::int64_t warn_of_non_finite_weights(const ModelState& state, const World& world, Reporter& reporter);

}  // namespace keel
