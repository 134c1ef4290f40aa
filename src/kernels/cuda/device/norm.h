#pragma once

#include "kernels/cuda/device/team.h"

// A team takes a row. Its second pass over the row finds it in the cache.
namespace keel::cuda {

struct NormKernel {
  static constexpr int pack = 8;
  Strided x;
  const void* branch;
  const void* weight;
  const void* bias;
  void* sum;
  void* out;
  float* statistics;
  Index width;
  float eps;
  bool centres;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index packs = width / N;
    const Index first = team.index() * packs;
    const auto count = static_cast<float>(width);
    const auto add_up = [&](Index column) {
      Floats<N> values = load<T, N>(x, first + column);
      if (branch != nullptr) {
        const Floats<N> added = load<T, N>(branch, first + column);
        values = store<T, N>(sum, first + column, [&](int i) { return values[i] + added[i]; });
      }
      float total = 0;
      for_lanes<N>([&](int i) { total += centres ? values[i] : values[i] * values[i]; });
      return total;
    };
    const float moment = team.reduce(packs, add_up, Plus{}) / count;

    const Strided input = branch != nullptr ? Strided{sum, width, 0} : x;
    const float mean = centres ? moment : 0;
    const auto add_up_squares = [&](Index column) {
      const Floats<N> values = load<T, N>(input, first + column);
      float total = 0;
      for_lanes<N>([&](int i) { total += (values[i] - mean) * (values[i] - mean); });
      return total;
    };
    const float variance = centres ? team.reduce(packs, add_up_squares, Plus{}) / count : moment;
    const float inverse_deviation = 1 / ::sqrtf(variance + eps);

    team.each(packs, [&](Index column) {
      const Floats<N> values = load<T, N>(input, first + column);
      const Floats<N> gains = load<T, N>(weight, column);
      const Floats<N> shifts = load_or<T, N>(bias, column, 0);
      store<T, N>(out, first + column,
                  [&](int i) { return (values[i] - mean) * inverse_deviation * gains[i] + shifts[i]; });
      if (column != 0) return;
      statistics[2 * team.index()] = mean;
      statistics[2 * team.index() + 1] = inverse_deviation;
    });
  }
};

/// The input's gradient. Those of the weight and the bias are sums of columns.
struct NormBackwardKernel {
  static constexpr int pack = 8;
  Strided input;
  const float* statistics;
  const void* weight;
  Strided out_gradient;
  const void* residual_gradient;
  Strided input_gradient;
  Index width;
  bool centres;

  template <int N>
  struct Terms {
    Floats<N> normalised;
    Floats<N> weighted;  ///< The output's gradient times the weight.
  };

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index packs = width / N;
    const Index first = team.index() * packs;
    const float mean = statistics[2 * team.index()];
    const float inverse_deviation = statistics[2 * team.index() + 1];
    const auto terms_at = [&](Index column) {
      Terms<N> terms{load<T, N>(input, first + column), load<T, N>(out_gradient, first + column)};
      const Floats<N> gains = load<T, N>(weight, column);
      for_lanes<N>([&](int i) {
        terms.normalised[i] = (terms.normalised[i] - mean) * inverse_deviation;
        terms.weighted[i] *= gains[i];
      });
      return terms;
    };
    const auto add_up = [&](Index column) {
      const Terms<N> terms = terms_at(column);
      Floats<2> partial{};
      for_lanes<N>([&](int i) {
        partial[0] += terms.weighted[i] * terms.normalised[i];
        partial[1] += terms.weighted[i];
      });
      return partial;
    };
    const Floats<2> totals = team.reduce(packs, add_up, Plus{});
    const float stretch = totals[0] / static_cast<float>(width);
    const float shift = centres ? totals[1] / static_cast<float>(width) : 0;

    team.each(packs, [&](Index column) {
      const Terms<N> terms = terms_at(column);
      const Floats<N> residual = load_or<T, N>(residual_gradient, first + column, 0);
      store<T, N>(input_gradient, first + column, [&](int i) {
        return (terms.weighted[i] - terms.normalised[i] * stretch - shift) * inverse_deviation + residual[i];
      });
    });
  }
};

}  // namespace keel::cuda
