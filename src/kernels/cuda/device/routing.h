#pragma once

#include "kernels/cuda/device/cross_entropy.h"

// A router's kernels. A team takes a token. kernels/expert_kernels.h describes the tensors.
namespace keel::cuda {

/// Of whole numbers, whose sum is the same in any order.
#ifdef __CUDACC__
KEEL_DEVICE void count_one(float* count) { atomicAdd(count, 1.0F); }
#else
inline void count_one(float* count) { ++*count; }
#endif

struct SoftmaxRow {
  const float* logits;
  ExpSum total;

  KEEL_DEVICE float at(Index expert) const { return quick_exp(logits[expert] - total.largest) / total.scaled_sum; }
};

KEEL_DEVICE SoftmaxRow softmax_of(const auto& team, const float* logits, Index experts) {
  return {logits, team.reduce(experts, [&](Index expert) { return ExpSum{logits[expert], 1}; }, PlusExpSums{})};
}

/// Ordered by probability, with NaN as 2, and then by number.
struct Candidate {
  float probability = -1;
  int expert = 0;

  KEEL_DEVICE bool precedes(Candidate other) const {
    return probability > other.probability || (probability == other.probability && expert < other.expert);
  }
};

struct Likelier {
  KEEL_DEVICE Candidate operator()(Candidate a, Candidate b) const { return a.precedes(b) ? a : b; }
};

struct RouteKernel {
  static constexpr int pack = 1;
  const float* logits;
  const std::int64_t* sample_of_row;
  float* probabilities;
  float* routes;
  float* counts;  ///< Optional.
  Index experts;
  Index top;
  Index samples;
  bool normalises;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index row = team.index();
    float* const own = probabilities + row * experts;
    float* const route = routes + row * 2 * top;
    const SoftmaxRow softmax = softmax_of(team, logits + row * experts, experts);
    team.each(experts, [&](Index expert) { own[expert] = softmax.at(expert); });

    Candidate last{3, 0};
    float total = 0;
    for (Index choice = 0; choice < top; ++choice) {
      const auto unless_taken = [&](Index expert) {
        const Candidate candidate{own[expert] <= 1 ? own[expert] : 2, static_cast<int>(expert)};
        return last.precedes(candidate) ? candidate : Candidate{};
      };
      last = team.reduce(experts, unless_taken, Likelier{});
      total += own[last.expert];
      team.each(1, [&](Index /*only*/) { route[choice] = static_cast<float>(last.expert); });
    }

    const Index sample = sample_of_row[row];
    team.each(top, [&](Index choice) {
      const auto expert = static_cast<Index>(route[choice]);
      if (sample == samples) {
        route[choice] = -1;
        route[top + choice] = 0;
        return;
      }
      route[top + choice] = normalises ? own[expert] / total : own[expert];
      if (counts != nullptr) count_one(counts + sample * experts + expert);
    });
  }
};

struct BalanceKernel {
  static constexpr int pack = 1;
  const float* counts;
  const std::int64_t* sample_of_row;
  const float* probabilities;
  float* slope;
  float* losses;
  Index experts;
  Index top;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index row = team.index();
    const float* const own = counts + sample_of_row[row] * experts;
    const float choices = ::fmaxf(team.reduce(experts, [&](Index expert) { return own[expert]; }, Plus{}), 1);
    const float scale = static_cast<float>(experts * top) / (choices * choices);
    const auto term = [&](Index expert) {
      slope[row * experts + expert] = own[expert] * scale;
      return own[expert] * scale * probabilities[row * experts + expert];
    };
    const float loss = team.reduce(experts, term, Plus{});
    team.each(1, [&](Index /*only*/) { losses[row] = loss; });
  }
};

struct RouteBackwardKernel {
  static constexpr int pack = 1;
  const float* logits;
  const float* routes;
  const float* weight_gradients;
  const float* slope;
  void* logit_gradients;
  Index experts;
  Index top;
  float slope_scale;
  bool normalises;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index row = team.index();
    const float* const route = routes + row * 2 * top;
    const float* const upstream = weight_gradients + row * top;
    const float* const own_slope = slope + row * experts;
    const SoftmaxRow softmax = softmax_of(team, logits + row * experts, experts);
    const float mean_slope =
        team.reduce(experts, [&](Index expert) { return softmax.at(expert) * own_slope[expert]; }, Plus{});
    float mean = 0;
    for (Index choice = 0; choice < top; ++choice) mean += upstream[choice] * route[top + choice];

    // Normalised weights are a softmax of the chosen logits alone, so only those lose the mean.
    team.each(experts, [&](Index expert) {
      float gradient = softmax.at(expert) * (slope_scale * (own_slope[expert] - mean_slope) - (normalises ? 0 : mean));
      for (Index choice = 0; choice < top; ++choice) {
        if (route[choice] == static_cast<float>(expert))
          gradient += route[top + choice] * (upstream[choice] - (normalises ? mean : 0));
      }
      store<T, 1>(logit_gradients, row * experts + expert, [&](int) { return route[0] < 0 ? 0 : gradient; });
    });
  }
};

}  // namespace keel::cuda
