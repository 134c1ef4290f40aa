#pragma once

#include <functional>
#include <string_view>

#include "kernels/expert_kernels.h"

namespace keel {

struct ExpertKernelCall {
  std::string_view name;
  std::initializer_list<Tensor> operands;  ///< All are defined.
  std::int64_t variant = 0;                ///< Whatever else decides its workspace.
  double multiplications = 0;
  bool returns_tensor = false;  ///< If so, it must be run.
};

using ExpertKernelObserver = std::function<void(const ExpertKernelCall&, const std::function<void()>& run)>;

/// Hands each call to `observe`, as a profile and a rehearsal need.
std::unique_ptr<ExpertKernels> make_observed_expert_kernels(const ExpertKernels& inner, ExpertKernelObserver observe);

}  // namespace keel
