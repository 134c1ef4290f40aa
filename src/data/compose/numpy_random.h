#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

// NumPy's exact draws, which decide the order of samples in Megatron-LM and LLaMA-Factory.
namespace keel {

/// NumPy's `shuffle`, for a generator of 32-bit draws. With std::mt19937(seed) it is that of `RandomState(seed)`.
template <typename T, typename Generator>
void numpy_shuffle(std::span<T> values, Generator& generator) {
  for (std::uint64_t last = values.size(); last-- > 1;) {
    const std::uint64_t mask = ~std::uint64_t{0} >> std::countl_zero(last);
    std::uint64_t other = 0;
    do {
      other = generator();
      if (last >> 32 != 0) other = other << 32 | generator();
      other &= mask;
    } while (other > last);
    std::swap(values[last], values[other]);
  }
}

/// `default_rng(seed).permutation(count)`, for a count of up to 2^32.
std::vector<std::uint32_t> numpy_permutation(std::int64_t count, std::uint64_t seed);

}  // namespace keel
