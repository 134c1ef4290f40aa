#pragma once

#include <span>

#include "kernels/cuda/back_end.h"
#include "kernels/cuda/trial_tensors.h"

// The comparisons with the portable kernels that start-up, the unit tests and `make gpu-check` share.
namespace keel::cuda {

struct Trial {
  Part part;
  const char* name;
  void (*play)(const Kernels& kernels, TrialTensors& tensors);
  double slack = 1;
};

/// One for each part. A part comes after those that it uses.
std::span<const Trial> trials();

/// Plays the trial at each size, on `device` and with the portable kernels on the host. Returns the first difference,
/// or what the candidate threw.
std::optional<std::string> find_fault(const Trial& trial, const Kernels& candidate, at::Device device,
                                      at::ScalarType dtype, std::span<const TrialSize> sizes);

/// Sizes that reach every kind of team and of load, and the edges: no rows, misaligned tensors, NaN.
std::vector<TrialSize> thorough_sizes();

}  // namespace keel::cuda
