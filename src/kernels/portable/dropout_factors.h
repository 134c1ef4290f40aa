#pragma once

#include "kernels/dropout_mask.h"
#include "kernels/kernels.h"

// dropout_mask.h on int64 tensors, since devices have little unsigned arithmetic.
namespace keel::portable {

constexpr std::int64_t low_32_bits = 0xffffffff;

inline Tensor scramble(const Tensor& x) {
  const auto fold = [](const Tensor& bits, int shift) { return bits.bitwise_right_shift(shift).bitwise_xor_(bits); };
  const Tensor first = fold(x, 16).mul_(std::int64_t{dropout_mask::first_multiplier}).bitwise_and_(low_32_bits);
  const Tensor second = fold(first, 15).mul_(std::int64_t{dropout_mask::second_multiplier}).bitwise_and_(low_32_bits);
  return fold(second, 15);
}

/// fp32, shaped like `seeds` [..., 1] broadcast against `columns`: 0 where dropped, else 1 / (1 - rate).
inline Tensor dropout_factors(double rate, const Tensor& seeds, const Tensor& columns) {
  const Tensor draws =
      scramble(seeds.add(columns.mul(std::int64_t{dropout_mask::column_step})).bitwise_and_(low_32_bits));
  return draws.ge(std::int64_t{dropout_mask::threshold(rate)}).to(at::kFloat).mul_(1 / (1 - rate));
}

}  // namespace keel::portable
