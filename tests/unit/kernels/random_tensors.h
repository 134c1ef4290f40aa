#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <gtest/gtest.h>

#include <limits>

#include "kernels/kernels.h"

namespace keel::testing {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr double infinity = std::numeric_limits<double>::infinity();

/// Seeded tensors: two of these make the same sequence.
class RandomTensors {
 public:
  explicit RandomTensors(at::ScalarType dtype = at::kFloat) : dtype_(dtype) {}

  Tensor fp32(at::IntArrayRef shape, double deviation = 1) {
    return at::empty(shape, at::kFloat).normal_(0, deviation, generator_);
  }
  Tensor normal(at::IntArrayRef shape, double deviation = 1) { return fp32(shape, deviation).to(dtype_); }
  Tensor integers(std::int64_t count, std::int64_t begin, std::int64_t end) {
    return at::empty({count}, at::kLong).random_(begin, end, generator_);
  }
  Dropout dropout(double rate, std::int64_t rows) {
    return {rate, 0xfffffffd, rate > 0 ? integers(rows, 0, std::int64_t{1} << 32) : Tensor()};
  }

 private:
  at::ScalarType dtype_;
  at::Generator generator_ = at::detail::createCPUGenerator(7);
};

/// Room for a result. It is full of NaN, which shows if a kernel reads it or leaves some of it.
inline Tensor blank(at::IntArrayRef shape, at::ScalarType dtype = at::kFloat) {
  return at::empty(shape, dtype).fill_(not_a_number);
}

inline Tensor blank_like(const Tensor& x) { return blank(x.sizes(), x.scalar_type()); }

/// Each element is within `tolerance` of the wanted one, relative to that element's size plus the typical size.
/// NaN and infinities must match.
inline ::testing::AssertionResult is_close(const Tensor& got, const Tensor& wanted, double tolerance) {
  if (got.sizes() != wanted.sizes()) return ::testing::AssertionFailure() << got.sizes() << " != " << wanted.sizes();
  if (wanted.numel() == 0) return ::testing::AssertionSuccess();
  const Tensor actual = got.detach().to(at::kDouble);
  const Tensor exact = wanted.detach().to(at::kDouble);
  const auto typical = exact.nan_to_num(0, 0, 0).square().mean().sqrt().item<double>();
  if (actual.allclose(exact, tolerance, tolerance * typical, /*equal_nan=*/true)) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "shape " << got.sizes() << ": off by up to "
                                       << actual.sub(exact).abs().max().item<double>() << " at a typical size of "
                                       << typical;
}

/// The arguments and results of attention, forward and backward.
struct AttentionCase {
  AttentionCase(RandomTensors& random, Attention settings, std::int64_t keys, std::int64_t heads, std::int64_t kv_heads,
                std::int64_t head_size)
      : attention(std::move(settings)) {
    std::int64_t queries = 0;
    for (const AttentionSegment& segment : attention.segments) queries += segment.queries;
    attention.dropout = random.dropout(attention.dropout.rate, queries);
    inputs = {random.normal({queries, heads, head_size}), random.normal({keys, kv_heads, head_size}),
              random.normal({keys, kv_heads, head_size})};
    out_gradient = random.normal(inputs.query.sizes());
    out = blank_like(inputs.query);
    log_sum = blank({queries, heads});
    gradients = {blank_like(inputs.query), blank_like(inputs.key), blank_like(inputs.value)};
  }

  void forward(const Kernels& kernels) const { kernels.attend(attention, inputs, out, log_sum); }
  void backward(const Kernels& kernels) const {
    kernels.attend_backward(attention, inputs, out, log_sum, out_gradient, gradients);
  }

  Attention attention;
  QueryKeyValue inputs;
  Tensor out_gradient;
  Tensor out;
  Tensor log_sum;
  QueryKeyValue gradients;
};

}  // namespace keel::testing
