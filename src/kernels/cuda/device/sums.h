#pragma once

#include "kernels/cuda/device/team.h"

// Long sums take two kernels, and no atomics: one leaves partial sums, and the next adds those in a fixed order.
namespace keel::cuda {

/// A thread sums one pack of columns over every `strips`th row, into partial_sums [strips, width].
struct StripSumsKernel {
  static constexpr int pack = 8;
  Strided x;
  float* partial_sums;
  Index rows;
  Index width;
  Index strips;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index packs = width / N;
    const Index strip = team.index() / packs;
    const Index column = team.index() - strip * packs;
    Floats<N> totals{};
    KEEL_UNROLL_SOME
    for (Index row = strip; row < rows; row += strips) totals = Plus{}(totals, load<T, N>(x, row * packs + column));
    store<float, N>(partial_sums, team.index(), [&](int i) { return totals[i]; });
  }
};

/// A team adds one pack of columns of partial_sums [strips, width] to `sums`.
struct AddStripsKernel {
  static constexpr int pack = 8;
  const float* partial_sums;
  float* sums;
  Index width;
  Index strips;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Floats<N> totals = team.reduce(
        strips, [&](Index strip) { return load<float, N>(partial_sums, strip * (width / N) + team.index()); }, Plus{});
    team.each(1, [&](Index /*only*/) {
      const Floats<N> before = load<float, N>(sums, team.index());
      store<float, N>(sums, team.index(), [&](int i) { return before[i] + totals[i]; });
    });
  }
};

/// A team sums the squares of `share` elements, in fp64, where those of large gradients stay finite.
struct SquaresKernel {
  static constexpr int pack = 4;
  const float* x;
  double* partial_sums;
  Index count;
  Index share;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index first = team.index() * share;
    const auto add_up = [&](Index at) {
      const Floats<N> values = load<float, N>(x + first, at);
      double partial = 0;
      for_lanes<N>([&](int i) { partial += static_cast<double>(values[i]) * values[i]; });
      return partial;
    };
    const double total = team.reduce((count - first < share ? count - first : share) / N, add_up, Plus{});
    team.each(1, [&](Index /*only*/) { partial_sums[team.index()] = total; });
  }
};

/// One team.
struct AddSquaresKernel {
  static constexpr int pack = 1;
  const double* partial_sums;
  double* total;
  Index count;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const double sum = team.reduce(count, [&](Index at) { return partial_sums[at]; }, Plus{});
    team.each(1, [&](Index /*only*/) { *total += sum; });
  }
};

}  // namespace keel::cuda
