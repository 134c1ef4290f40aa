#pragma once

#include "kernels/cuda/device/elementwise.h"

// What lies between the products of experts.
namespace keel::cuda {

/// A thread for each pack of `out`.
struct WeightedActivateKernel {
  static constexpr int pack = 8;
  Activation activation;
  const void* gate_up;
  const float* weights;
  void* out;
  Index width;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index packs = width / N;
    const Index row = team.index() / packs;
    const Floats<N> gates = load<T, N>(gate_up, team.index() + row * packs);
    const Floats<N> ups = load<T, N>(gate_up, team.index() + (row + 1) * packs);
    const float weight = weights[row];
    with_constant(activation, [&](auto kind) {
      store<T, N>(out, team.index(), [&](int i) {
        return activated<decltype(kind)::value>(gates[i]).value * multiplier_of(decltype(kind)::value, ups[i]).value *
               weight;
      });
    });
  }
};

/// A team takes a row.
struct WeightedActivateBackwardKernel {
  static constexpr int pack = 8;
  Activation activation;
  void* gate_up;
  const float* weights;
  void* out_gradient;
  float* weight_gradients;
  Index width;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index row = team.index();
    const Index packs = width / N;
    const float weight = weights[row];
    const auto pass_back = [&](Index column) {
      const Index at = 2 * row * packs + column;
      const Floats<N> gates = load<T, N>(gate_up, at);
      const Floats<N> ups = load<T, N>(gate_up, at + packs);
      const Floats<N> upstream = load<T, N>(out_gradient, row * packs + column);
      std::array<ValueAndSlope, N> results{};
      std::array<ValueAndSlope, N> factors{};
      with_constant(activation, [&](auto kind) {
        for_lanes<N>([&](int i) {
          results[i] = activated<decltype(kind)::value>(gates[i]);
          factors[i] = multiplier_of(decltype(kind)::value, ups[i]);
        });
      });
      store<T, N>(gate_up, at, [&](int i) { return upstream[i] * weight * factors[i].value * results[i].slope; });
      store<T, N>(gate_up, at + packs,
                  [&](int i) { return upstream[i] * weight * results[i].value * factors[i].slope; });
      store<T, N>(out_gradient, row * packs + column,
                  [&](int i) { return results[i].value * factors[i].value * weight; });
      float sum = 0;
      for_lanes<N>([&](int i) { sum += upstream[i] * factors[i].value * results[i].value; });
      return sum;
    };
    const float total = team.reduce(packs, pass_back, Plus{});
    team.each(1, [&](Index /*only*/) { weight_gradients[row] = total; });
  }
};

/// A thread for each pack of `sums`.
struct AddGroupsKernel {
  static constexpr int pack = 8;
  const void* terms;
  const std::int32_t* ends;
  float* sums;
  Index size;  ///< Of a group's matrix.

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index group = team.index() / (size / N);
    if (ends[group] == (group == 0 ? 0 : ends[group - 1])) return;
    const Floats<N> total = Plus{}(load<float, N>(sums, team.index()), load<T, N>(terms, team.index()));
    store<float, N>(sums, team.index(), [&](int i) { return total[i]; });
  }
};

}  // namespace keel::cuda
