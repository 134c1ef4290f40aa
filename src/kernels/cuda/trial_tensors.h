#pragma once

#include <ATen/core/Generator.h>

#include <optional>
#include <string>
#include <vector>

#include "kernels/kernels.h"

namespace keel::cuda {

struct TrialSize {
  std::int64_t rows = 0;
  std::int64_t width = 0;
  std::int64_t offset = 0;  ///< Elements by which every tensor is moved off its alignment.
  bool has_nan = false;     ///< In the middle of each rows().
};

/// Makes a trial's tensors on a device, with the same values on any, and keeps them to be compared. Each has a margin
/// on both sides, which shows a kernel that strays.
class TrialTensors {
 public:
  TrialTensors(at::Device device, at::ScalarType dtype, TrialSize size);

  const TrialSize& size() const { return size_; }
  at::ScalarType dtype() const { return dtype_; }

  /// These stay on the host.
  Tensor draw(at::IntArrayRef shape, double deviation = 1);
  Tensor draw_integers(std::int64_t count, std::int64_t begin, std::int64_t end);

  Tensor place(const Tensor& on_host);
  Tensor normal(at::IntArrayRef shape, double deviation = 1) { return place(draw(shape, deviation).to(dtype_)); }
  Tensor fp32(at::IntArrayRef shape) { return place(draw(shape)); }
  /// Like place(), as the last columns of a wider tensor.
  Tensor place_strided(const Tensor& on_host);
  Tensor strided(at::IntArrayRef shape) { return place_strided(draw(shape).to(dtype_)); }
  Tensor strided_rows() { return strided({size_.rows, size_.width}); }
  /// [rows, width]
  Tensor rows(double deviation = 1);

  /// The first tensor in which these differ from `wanted` by more than `slack` times what rounding explains.
  std::optional<std::string> difference_from(const TrialTensors& wanted, double slack) const;

 private:
  at::Device device_;
  at::ScalarType dtype_;
  TrialSize size_;
  at::Generator generator_;
  std::vector<Tensor> buffers_;
};

}  // namespace keel::cuda
