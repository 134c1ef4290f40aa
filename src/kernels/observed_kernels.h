#pragma once

#include <functional>
#include <string_view>

#include "kernels/expert_kernels.h"
#include "kernels/recurrent_kernels.h"

namespace keel {

struct KernelCall {
  std::string_view name;
  std::initializer_list<Tensor> operands;  ///< All are defined.
  std::int64_t variant = 0;                ///< Whatever else decides its workspace.
  double multiplications = 0;
  bool returns_tensor = false;  ///< If so, it must be run.
  bool is_portable = false;     ///< On an accelerator, whose back ends have no kernel of their own for it.
};

using KernelObserver = std::function<void(const KernelCall&, const std::function<void()>& run)>;

// These hand each call to `observe`, as a profile and a rehearsal need.
std::unique_ptr<ExpertKernels> make_observed_expert_kernels(const ExpertKernels& inner, KernelObserver observe);
std::unique_ptr<RecurrentKernels> make_observed_recurrent_kernels(const RecurrentKernels& inner,
                                                                  KernelObserver observe);

}  // namespace keel
