// FP8 on any device. It has the values of a GPU's, and is slower than a plain product.
#include <ATen/ops/zeros.h>

#include "kernels/fp8_scale.h"
#include "kernels/kernels.h"

namespace keel {

void Kernels::quantize_fp8(const Tensor& x, const Fp8Rows& out) const {
  const Range rows{0, x.size(0)};
  const Tensor padded = at::zeros({rows.size(), out.values.size(1)}, x.options().dtype(at::kFloat));
  padded.narrow(1, 0, x.size(1)).copy_(x);
  const Tensor largest = padded.view(at::kInt).bitwise_and(fp8::magnitude_mask).amax(1);
  largest.clamp_(fp8::least_magnitude, fp8::exponent_mask).add_(fp8::carry).bitwise_and_(fp8::exponent_mask);
  const Tensor scales = rows_in(out.scales, rows).copy_(largest.view(at::kFloat)).mul_(fp8::top_step);
  rows_in(out.values, rows).copy_(padded.div_(scales.unsqueeze(1)));
}

void Kernels::fp8_matmul(const Fp8Rows& a, const Fp8Rows& b, const Tensor& out, bool accumulate) const {
  // As the scales are powers of two, bf16 holds these exactly.
  const auto widened = [&](const Fp8Rows& factor, std::int64_t rows) -> Tensor {
    const Tensor scales = factor.scales.narrow(0, 0, rows).to(out.scalar_type());
    return factor.values.narrow(0, 0, rows).to(out.scalar_type()).mul_(scales.unsqueeze(1));
  };
  matmul(widened(a, out.size(0)), widened(b, out.size(1)).t(), out, accumulate);
}

}  // namespace keel
