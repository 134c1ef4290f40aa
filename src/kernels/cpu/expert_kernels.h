#pragma once

#include <optional>

#include "kernels/expert_kernels.h"

namespace keel::cpu {

/// The passes over tokens, each on all threads. The router's tensors are small, and keep the portable version.
std::unique_ptr<ExpertKernels> make_expert_kernels(std::optional<int> rehearsed_threads);

}  // namespace keel::cpu
