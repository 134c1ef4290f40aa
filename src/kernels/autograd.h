#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>

#include <functional>
#include <optional>
#include <vector>

// The one bridge to LibTorch's autograd, whose headers are too slow to include anywhere else.
namespace keel {

using Tensors = std::vector<at::Tensor>;

/// From the outputs' gradients (contiguous, or undefined for an unused output) to the inputs' (optional).
/// It runs at most once, and what it captures is freed right after.
using Backward = std::function<Tensors(const Tensors&)>;

/// Makes a stretch of code one node of the autograd graph. Nothing is recorded from construction to finish().
class Operation {
 public:
  /// Inputs may be undefined.
  explicit Operation(Tensors inputs) : inputs_(std::move(inputs)) { untracked_.emplace(); }

  /// Returns aliases of `outputs` through which autograd calls `backward`. They need a gradient even if no input
  /// does, since `backward` may write to parameters. With gradients switched off, returns `outputs`.
  Tensors finish(Tensors outputs, Backward backward);

 private:
  Tensors inputs_;
  std::optional<at::NoGradGuard> untracked_;
};

void run_backward(const Tensors& outputs, const Tensors& gradients);

}  // namespace keel
