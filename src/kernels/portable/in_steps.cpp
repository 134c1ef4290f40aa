// The kernels that a back end need not have, each as several steps.
#include <ATen/ops/empty.h>

#include <limits>

#include "base/random.h"
#include "device/storage.h"
#include "kernels/kernels.h"

namespace keel {

void Kernels::matmul_with_bias(const Product& product, const Tensor& bias) const {
  matmul(product.a, product.b, product.out, /*accumulate=*/false);
  add(product.out, bias, product.out);
}

void Kernels::activate_backward_with_output(Activation activation, const Tensor& x, const Tensor& up,
                                            const Tensor& out_gradient) const {
  const Tensor out = at::empty(x.sizes(), x.options());
  activate(activation, x, up, out);
  activate_backward(activation, x, up, out_gradient, x, up);
  out_gradient.copy_(out);
}

// Stored runs depend on these draws, so they never change.
void Kernels::round_stochastically(const Tensor& values, const Box& box, at::ScalarType dtype,
                                   std::uint64_t key) const {
  // fp16 has still fewer bits below 2^-14, where what is left is rounded to the nearest.
  const int dropped_bits = dtype == at::kBFloat16 ? 16 : 13;
  // Tabulation hashing: an element's draw is the exclusive or of its row's and its column's. Any three are independent.
  Tensor noise;
  for (std::size_t dim = 0; dim < box.size(); ++dim) {
    const std::uint64_t line_key = subkey(key, dim);
    std::vector<std::int64_t> draws(box[dim].size());
    for (std::int64_t i = 0; i < std::ssize(draws); ++i)
      draws[i] = static_cast<std::int64_t>(subkey(line_key, box[dim].begin + i) >> (64 - dropped_bits));
    const Tensor line = tensor_from(draws, values.device()).to(at::kInt);
    noise = noise.defined() ? noise.unsqueeze(-1).bitwise_xor(line) : line;
  }
  // A GPU's NaN has all its low bits set, and noise would carry it over to -0. The usual one has none set.
  using Limits = std::numeric_limits<double>;
  values.nan_to_num_(Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity());
  values.view(at::kInt).add_(noise.view(values.sizes())).bitwise_and_(-(1 << dropped_bits));
}

void Kernels::adamw_rounded(const AdamWStep& step, const UpdateTensors& tensors, const Box& box,
                            const RoundedMoment& mean, const RoundedMoment& variance) const {
  const Tensor wide_mean = mean.values.to(at::kFloat);
  const Tensor wide_variance = variance.values.to(at::kFloat);
  adamw(step, tensors, wide_mean, wide_variance);
  round_stochastically(wide_mean, box, at::kBFloat16, mean.key);
  round_stochastically(wide_variance, box, at::kBFloat16, variance.key);
  mean.values.copy_(wide_mean);
  variance.values.copy_(wide_variance);
}

}  // namespace keel
