#pragma once

#include <span>

#include "base/numbers.h"
#include "kernels/cpu/array.h"

namespace keel::cpu {

/// DeltaInputs, or their gradients.
struct DeltaArrays {
  StridedArray query;
  StridedArray key;
  StridedArray value;
  float* log_decay = nullptr;
  float* beta = nullptr;
};

/// A DeltaRule's arguments.
struct DeltaProblem {
  std::span<const Range> documents;
  Index capacity = 0;
  Index key_heads = 0;
  Index heads = 0;
  Index key_size = 0;
  Index value_size = 0;
  float eps = 0;
  DeltaArrays inputs;
  float* state = nullptr;
  bool goes_on = false;

  Index group_size() const { return heads / key_heads; }
};

void delta_rule(const DeltaProblem& problem, Array out, Crew crew);
void delta_rule_backward(const DeltaProblem& problem, Array out_gradient, const DeltaArrays& gradients, Crew crew);

}  // namespace keel::cpu
