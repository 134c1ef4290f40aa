#pragma once

#include <cfloat>

#include "kernels/cuda/device/team.h"

namespace keel::cuda {

/// A sum of exponentials, as exp(largest) * scaled_sum. `largest` is finite, so a logit of -infinity adds 0, not NaN.
struct ExpSum {
  float largest = -FLT_MAX;
  float scaled_sum = 0;
};

struct PlusExpSums {
  KEEL_DEVICE ExpSum operator()(ExpSum a, ExpSum b) const {
    const ExpSum high = a.largest < b.largest ? b : a;
    const ExpSum low = a.largest < b.largest ? a : b;
    return {high.largest, high.scaled_sum + low.scaled_sum * quick_exp(low.largest - high.largest)};
  }
};

/// A team takes a row: one pass for its log-sum, and one that turns it into its gradient. What is left after a row's
/// whole packs is taken an element at a time, so the padding after it is never touched.
struct CrossEntropyKernel {
  static constexpr int pack = 8;
  void* logits;
  const std::int64_t* targets;
  float* log_sums;
  float* target_logits;
  Index vocabulary;
  Index pitch;  ///< From one row to the next, in elements. It is whole packs.
  float gradient_scale;
  bool log_sum_is_given;

  template <typename T, int N>
  KEEL_DEVICE static ExpSum exp_sum_of(const T* row, Index column) {
    const Floats<N> values = load<T, N>(row, column);
    ExpSum part;
    for_lanes<N>([&](int i) { part.largest = ::fmaxf(part.largest, values[i]); });
    for_lanes<N>([&](int i) { part.scaled_sum += quick_exp(values[i] - part.largest); });
    return part;
  }

  template <typename T, int N>
  KEEL_DEVICE void store_gradient(T* row, Index column, Index target, float log_sum) const {
    const Index target_lane = target - column * N;
    const Floats<N> values = load<T, N>(row, column);
    store<T, N>(row, column, [&](int i) {
      return (quick_exp(values[i] - log_sum) - (i == target_lane ? 1.0F : 0.0F)) * gradient_scale;
    });
  }

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index row = team.index();
    T* const own = static_cast<T*>(logits) + row * pitch;
    const Index packs = vocabulary / N;
    const Index steps = packs + vocabulary % N;
    const Index target = targets[row];
    const auto add_up = [&](Index step) {
      return step < packs ? exp_sum_of<T, N>(own, step) : exp_sum_of<T, 1>(own, vocabulary - steps + step);
    };
    const ExpSum total = log_sum_is_given ? ExpSum{} : team.reduce(steps, add_up, PlusExpSums{});
    const float log_sum = log_sum_is_given ? log_sums[row] : total.largest + ::logf(total.scaled_sum);
    team.each(1, [&](Index /*only*/) {
      if (!log_sum_is_given) log_sums[row] = log_sum;
      target_logits[row] = target >= 0 && target < vocabulary ? load<T, 1>(own, target)[0] : 0;
    });
    if (gradient_scale == 0) return;

    team.each(steps, [&](Index from_end) {
      // Backwards: the rows under way may outgrow the cache, which then holds their ends.
      const Index step = steps - 1 - from_end;
      if (step < packs) {
        store_gradient<T, N>(own, step, target, log_sum);
      } else {
        store_gradient<T, 1>(own, vocabulary - steps + step, target, log_sum);
      }
    });
  }
};

}  // namespace keel::cuda
