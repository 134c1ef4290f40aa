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
  float weight_offset;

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
      store<T, N>(out, first + column, [&](int i) {
        return (values[i] - mean) * inverse_deviation * (gains[i] + weight_offset) + shifts[i];
      });
      if (column != 0) return;
      statistics[2 * team.index()] = mean;
      statistics[2 * team.index() + 1] = inverse_deviation;
    });
  }
};

/// The input's gradient, and in the same pass a term of the weight's and of the bias's. Team `t` takes every `strips`th
/// group of rows, and sums their terms in row `t` of the optional [strips, width] arrays, which stay in the cache.
struct NormBackwardKernel {
  static constexpr int pack = 8;
  static constexpr int group = 4;  ///< Rows whose two sums each fill one reduce().
  Strided input;
  const float* statistics;
  const void* weight;
  Strided out_gradient;
  const void* residual_gradient;
  Strided input_gradient;
  float* weight_sums;
  float* bias_sums;
  Index rows;
  Index width;
  Index strips;
  bool centres;
  float weight_offset;

  template <int N>
  struct Terms {
    Floats<N> normalised;
    Floats<N> upstream;
  };

  template <typename T, int N>
  KEEL_DEVICE Terms<N> terms_at(Index row, Index column) const {
    const Index at = row * (width / N) + column;
    Terms<N> terms{load<T, N>(input, at), load<T, N>(out_gradient, at)};
    const float mean = statistics[2 * row];
    const float inverse_deviation = statistics[2 * row + 1];
    for_lanes<N>([&](int i) { terms.normalised[i] = (terms.normalised[i] - mean) * inverse_deviation; });
    return terms;
  }

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    for (Index first = team.index() * group; first < rows; first += strips * group) run_group<T, N>(team, first);
  }

  template <typename T, int N>
  KEEL_DEVICE void run_group(const auto& team, Index first) const {
    const Index packs = width / N;
    const auto add_up = [&](Index column) {
      const Floats<N> gains = load<T, N>(weight, column);
      Floats<2 * group> partial{};
      for_lanes<group>([&](int member) {
        // The last row stands in for those past it, so that no branch keeps the loads apart.
        const Terms<N> terms = terms_at<T, N>(first + member < rows ? first + member : rows - 1, column);
        for_lanes<N>([&](int i) {
          partial[Index{2} * member] += terms.upstream[i] * (gains[i] + weight_offset) * terms.normalised[i];
          partial[2 * member + 1] += terms.upstream[i] * (gains[i] + weight_offset);
        });
      });
      return partial;
    };
    const Floats<2 * group> totals = team.reduce(packs, add_up, Plus{});

    team.each(packs, [&](Index column) {
      const Floats<N> gains = load<T, N>(weight, column);
      const Index own = team.index() * packs + column;
      const bool follows_a_group = first >= strips * group;
      Floats<N> of_weight = load_or<float, N>(follows_a_group ? weight_sums : nullptr, own, 0);
      Floats<N> of_bias = load_or<float, N>(follows_a_group ? bias_sums : nullptr, own, 0);
      for_lanes<group>([&](int member) {
        const Index row = first + member;
        if (row >= rows) return;
        const Terms<N> terms = terms_at<T, N>(row, column);
        const Floats<N> residual = load_or<T, N>(residual_gradient, row * packs + column, 0);
        const float stretch = totals[Index{2} * member] / static_cast<float>(width);
        const float shift = centres ? totals[2 * member + 1] / static_cast<float>(width) : 0;
        const float inverse_deviation = statistics[2 * row + 1];
        store<T, N>(input_gradient, row * packs + column, [&](int i) {
          const float weighted = terms.upstream[i] * (gains[i] + weight_offset);
          return (weighted - terms.normalised[i] * stretch - shift) * inverse_deviation + residual[i];
        });
        for_lanes<N>([&](int i) { of_weight[i] += terms.upstream[i] * terms.normalised[i]; });
        of_bias = Plus{}(of_bias, terms.upstream);
      });
      if (weight_sums != nullptr) store<float, N>(weight_sums, own, [&](int i) { return of_weight[i]; });
      if (bias_sums != nullptr) store<float, N>(bias_sums, own, [&](int i) { return of_bias[i]; });
    });
  }
};

}  // namespace keel::cuda
