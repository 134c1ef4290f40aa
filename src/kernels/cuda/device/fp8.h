#pragma once

#include <cstring>

#include "kernels/cuda/device/team.h"
#include "kernels/fp8_scale.h"

// Each kernel finds its scales and quantises in one launch. Its second pass finds the input in the cache.
namespace keel::cuda {

template <typename To, typename From>
KEEL_DEVICE To with_bits_of(From from) {
  To to;
  ::memcpy(&to, &from, sizeof(To));
  return to;
}

KEEL_DEVICE std::int32_t magnitude_bits(float x) { return with_bits_of<std::int32_t>(x) & fp8::magnitude_mask; }

struct Larger {
  KEEL_DEVICE std::int32_t operator()(std::int32_t a, std::int32_t b) const { return a > b ? a : b; }

  template <std::size_t N>
  KEEL_DEVICE std::array<std::int32_t, N> operator()(std::array<std::int32_t, N> a,
                                                     const std::array<std::int32_t, N>& b) const {
    for_lanes<N>([&](int i) { a[i] = a[i] > b[i] ? a[i] : b[i]; });
    return a;
  }
};

/// From the bits of a row's largest magnitude.
KEEL_DEVICE float fp8_scale_for(std::int32_t largest) {
  const std::int32_t clamped =
      largest > fp8::exponent_mask ? fp8::exponent_mask : Larger{}(largest, fp8::least_magnitude);
  return with_bits_of<float>((clamped + fp8::carry) & fp8::exponent_mask) * fp8::top_step;
}

/// Rounds to the nearest, and ties to even. `x` is at most 448 in size, or NaN.
KEEL_DEVICE std::uint8_t to_e4m3(float x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.0F), "f"(x));
  return static_cast<std::uint8_t>(pair);
#else
  const std::int32_t bits = magnitude_bits(x);
  if (bits > fp8::exponent_mask) return 0x7F;
  const auto size = with_bits_of<float>(bits);
  // Beside 2^14, fp32's last place is that of e4m3's subnormals. A normal number loses 20 bits, and 120 of its bias.
  const std::int32_t code = size < 0x1p-6F ? magnitude_bits(size + 0x1p14F) - magnitude_bits(0x1p14F)
                                           : (bits + 0x7FFFF + (bits >> 20 & 1) - (120 << 23)) >> 20;
  return static_cast<std::uint8_t>(with_bits_of<std::int32_t>(x) < 0 ? code | 0x80 : code);
#endif
}

template <int N, typename ValueOf>
KEEL_DEVICE void store_e4m3(void* row, Index pack, const ValueOf& value_of) {
  Pack<std::uint8_t, N> codes;
  for_lanes<N>([&](int i) { codes.values[i] = to_e4m3(value_of(i)); });
  static_cast<Pack<std::uint8_t, N>*>(row)[pack] = codes;
}

/// A team takes a row of x [rows, width].
struct QuantizeRowsKernel {
  static constexpr int pack = 8;
  Strided x;
  std::uint8_t* values;  ///< [rows, padded]
  float* scales;
  Index width;
  Index padded;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index packs = width / N;
    const Index first = team.index() * packs;
    const auto largest_at = [&](Index column) {
      const Floats<N> inputs = load<T, N>(x, first + column);
      std::int32_t largest = 0;
      for_lanes<N>([&](int i) { largest = Larger{}(largest, magnitude_bits(inputs[i])); });
      return largest;
    };
    const float scale = fp8_scale_for(team.reduce(packs, largest_at, Larger{}));
    const float gain = 1 / scale;
    team.each(padded / N, [&](Index column) {
      const Floats<N> inputs = column < packs ? load<T, N>(x, first + column) : Floats<N>{};
      store_e4m3<N>(values + team.index() * padded, column, [&](int i) { return inputs[i] * gain; });
      if (column == 0) scales[team.index()] = scale;
    });
  }
};

/// A team takes a pack of the columns of x [depth, width], and writes them as rows. A thread turns a tile over in its
/// registers, so that neighbouring threads write neighbouring bytes.
struct QuantizeColumnsKernel {
  static constexpr int pack = 8;
  static constexpr int tile_rows = 8;
  Strided x;
  std::uint8_t* values;  ///< [width, padded]
  float* scales;
  Index depth;
  Index width;
  Index padded;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const auto inputs_at = [&](Index row) {
      return row < depth ? load<T, N>(x, row * (width / N) + team.index()) : Floats<N>{};
    };
    const auto magnitudes_at = [&](Index row) {
      const Floats<N> inputs = inputs_at(row);
      std::array<std::int32_t, N> magnitudes;
      for_lanes<N>([&](int i) { magnitudes[i] = magnitude_bits(inputs[i]); });
      return magnitudes;
    };
    const std::array<std::int32_t, N> largest = team.reduce(depth, magnitudes_at, Larger{});
    team.each(padded / tile_rows, [&](Index tile) {
      std::array<Floats<N>, tile_rows> inputs;
      for_lanes<tile_rows>([&](int row) { inputs[row] = inputs_at(tile * tile_rows + row); });
      for_lanes<N>([&](int i) {
        const Index column = team.index() * N + i;
        const float scale = fp8_scale_for(largest[i]);
        const float gain = 1 / scale;
        store_e4m3<tile_rows>(values + column * padded, tile, [&](int row) { return inputs[row][i] * gain; });
        if (tile == 0) scales[column] = scale;
      });
    });
  }
};

}  // namespace keel::cuda
