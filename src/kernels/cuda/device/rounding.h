#pragma once

#include <cstring>

#include "base/random.h"
#include "kernels/cuda/device/team.h"

// Kernels::round_stochastically(), whose draws each thread computes for itself.
namespace keel::cuda {

constexpr int most_box_dims = 5;

/// A number for each dimension of a box, the innermost first.
template <typename Number>
using PerDimension = std::array<Number, most_box_dims>;

/// A contiguous tensor's place in a larger one. Its rows are whole packs.
struct PlacedBox {
  int dims;
  PerDimension<Index> first;
  PerDimension<Index> sizes;

  /// Where that element of the box lies in the larger tensor.
  KEEL_DEVICE PerDimension<Index> place_of(Index element) const {
    PerDimension<Index> place{};
    for_lanes<most_box_dims>([&](int dim) {
      if (dim >= dims) return;
      const Index outer = dim + 1 == dims ? 0 : element / sizes[dim];
      place[dim] = first[dim] + element - outer * sizes[dim];
      element = outer;
    });
    return place;
  }
};

KEEL_DEVICE std::uint32_t bits_of(float value) {
  std::uint32_t bits = 0;
  ::memcpy(&bits, &value, sizeof(bits));
  return bits;
}

KEEL_DEVICE float float_of(std::uint32_t bits) {
  float value = 0;
  ::memcpy(&value, &bits, sizeof(value));
  return value;
}

struct Rounding {
  PerDimension<std::uint64_t> keys;
  int dropped_bits;

  /// The rounded bits of a pack whose first element lies at `place`.
  template <int N>
  KEEL_DEVICE std::array<std::uint32_t, N> apply(const Floats<N>& values, const PerDimension<Index>& place,
                                                 int dims) const {
    std::uint64_t of_row = 0;
    for_lanes<most_box_dims>([&](int dim) {
      if (dim > 0 && dim < dims) of_row ^= subkey(keys[dim], place[dim]);
    });
    std::array<std::uint32_t, N> rounded;
    for_lanes<N>([&](int i) {
      const auto noise = static_cast<std::uint32_t>((of_row ^ subkey(keys[0], place[0] + i)) >> (64 - dropped_bits));
      const std::uint32_t bits = bits_of(values[i]);
      // A GPU's NaN has all its low bits set, and noise would carry it over to -0.
      const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
      rounded[i] = (is_nan ? 0x7fc00000U : bits + noise) >> dropped_bits << dropped_bits;
    });
    return rounded;
  }
};

/// One thread for each pack.
struct RoundKernel {
  static constexpr int pack = 8;
  float* values;
  PlacedBox box;
  Rounding rounding;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index at = team.index();
    const auto rounded = rounding.apply<N>(load<float, N>(values, at), box.place_of(at * N), box.dims);
    store<float, N>(values, at, [&](int i) { return float_of(rounded[i]); });
  }
};

/// bf16 numbers, which are the upper halves of fp32's, in a kernel whose element type may be another.
struct RoundedBf16 {
  void* data;
  Rounding rounding;

  template <int N>
  KEEL_DEVICE Floats<N> read(Index at) const {
    const Pack<std::uint16_t, N> stored = static_cast<const Pack<std::uint16_t, N>*>(data)[at];
    Floats<N> values;
    for_lanes<N>([&](int i) { values[i] = float_of(std::uint32_t{stored.values[i]} << 16); });
    return values;
  }

  template <int N>
  KEEL_DEVICE void write(Index at, const Floats<N>& values, const PerDimension<Index>& place, int dims) const {
    const auto rounded = rounding.apply<N>(values, place, dims);
    Pack<std::uint16_t, N> stored;
    for_lanes<N>([&](int i) { stored.values[i] = static_cast<std::uint16_t>(rounded[i] >> 16); });
    static_cast<Pack<std::uint16_t, N>*>(data)[at] = stored;
  }
};

}  // namespace keel::cuda
