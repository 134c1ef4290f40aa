#pragma once

#include "kernels/cuda/device/rounding.h"
#include "kernels/cuda/device/team.h"

// One thread for each pack, and one pass over every tensor. T is the type of the working copy.
namespace keel::cuda {

struct UpdatedWeights {
  float* master;
  float* gradient;
  void* working;
  float gradient_scale;

  /// Stores the weights and their working copy, and zeroes the gradient.
  template <typename T, int N>
  KEEL_DEVICE void finish(Index at, const auto& new_weight) const {
    const Floats<N> weights = store<float, N>(master, at, new_weight);
    if (working != nullptr) store<T, N>(working, at, [&](int i) { return weights[i]; });
    store<float, N>(gradient, at, [](int /*lane*/) { return 0.0F; });
  }
};

struct AdamWRule {
  UpdatedWeights weights;
  float one_minus_beta1;
  float beta2;
  float one_minus_beta2;
  float deviation_correction;  ///< 1 / sqrt(1 - beta2 ^ count)
  float eps;
  float decay_factor;  ///< 1 - lr * weight_decay
  float step_size;     ///< lr / (1 - beta1 ^ count)

  /// Updates a pack of the weights, and its moments, which the caller stores.
  template <typename T, int N>
  KEEL_DEVICE void apply(Index at, Floats<N>& first, Floats<N>& second) const {
    const Floats<N> master = load<float, N>(weights.master, at);
    const Floats<N> unscaled = load<float, N>(weights.gradient, at);
    for_lanes<N>([&](int i) {
      const float gradient = unscaled[i] * weights.gradient_scale;
      first[i] += one_minus_beta1 * (gradient - first[i]);
      second[i] = beta2 * second[i] + one_minus_beta2 * gradient * gradient;
    });
    weights.finish<T, N>(at, [&](int i) {
      return master[i] * decay_factor - step_size * first[i] / (::sqrtf(second[i]) * deviation_correction + eps);
    });
  }
};

struct AdamWKernel {
  static constexpr int pack = 4;
  AdamWRule rule;
  float* mean;
  float* variance;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index at = team.index();
    Floats<N> first = load<float, N>(mean, at);
    Floats<N> second = load<float, N>(variance, at);
    rule.apply<T, N>(at, first, second);
    store<float, N>(mean, at, [&](int i) { return first[i]; });
    store<float, N>(variance, at, [&](int i) { return second[i]; });
  }
};

struct RoundedAdamWKernel {
  static constexpr int pack = 8;
  AdamWRule rule;
  PlacedBox box;
  RoundedBf16 mean;
  RoundedBf16 variance;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index at = team.index();
    Floats<N> first = mean.read<N>(at);
    Floats<N> second = variance.read<N>(at);
    rule.apply<T, N>(at, first, second);
    const PerDimension<Index> place = box.place_of(at * N);
    mean.write<N>(at, first, place, box.dims);
    variance.write<N>(at, second, place, box.dims);
  }
};

struct SgdKernel {
  static constexpr int pack = 4;
  UpdatedWeights weights;
  float* velocity;
  float lr;
  float momentum;
  float weight_decay;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index at = team.index();
    const Floats<N> master = load<float, N>(weights.master, at);
    Floats<N> direction = load<float, N>(weights.gradient, at);
    for_lanes<N>([&](int i) { direction[i] = direction[i] * weights.gradient_scale + weight_decay * master[i]; });
    if (velocity != nullptr) {
      const Floats<N> before = load<float, N>(velocity, at);
      direction = store<float, N>(velocity, at, [&](int i) { return momentum * before[i] + direction[i]; });
    }
    weights.finish<T, N>(at, [&](int i) { return master[i] - lr * direction[i]; });
  }
};

}  // namespace keel::cuda
