#pragma once

#include <memory>
#include <optional>

#include "kernels/recurrent_kernels.h"

namespace keel::cpu {

/// With `rehearsed_threads`, they take their workspaces and compute nothing.
std::unique_ptr<RecurrentKernels> make_recurrent_kernels(std::optional<int> rehearsed_threads);

}  // namespace keel::cpu
