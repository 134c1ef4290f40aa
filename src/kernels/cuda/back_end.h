#pragma once

#include <set>

#include "base/reporter.h"
#include "kernels/cuda/gpu.h"

namespace keel::cuda {

/// The parts of the back end that are checked, and dropped, one by one.
enum class Part {
  matmul,
  grouped_matmul,
  add,
  column_sums,
  norm,
  norm_backward,
  rotary,
  activate,
  activate_backward,
  dropout,
  attention,
  cross_entropy,
  sum_of_squares,
  adamw,
  sgd,
};

/// The parts that are `dropped`, and whatever the GPU cannot do, go to the portable kernels.
std::unique_ptr<Kernels> make_back_end(std::shared_ptr<const Gpu> gpu, std::set<Part> dropped = {});

/// Drops each part whose results in `dtype` differ from the portable kernels', with a warning.
std::unique_ptr<Kernels> make_checked_back_end(const std::shared_ptr<const Gpu>& gpu, at::ScalarType dtype,
                                               Reporter& reporter);

}  // namespace keel::cuda
