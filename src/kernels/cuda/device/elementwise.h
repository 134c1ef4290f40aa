#pragma once

#include <type_traits>

#include "kernels/cuda/device/team.h"
#include "kernels/dropout_mask.h"
#include "kernels/kernel_types.h"

// Kernels with one thread for each pack. A thread loads before it stores, so results may overwrite inputs.
namespace keel::cuda {

struct AddKernel {
  static constexpr int pack = 8;
  Strided a;
  const void* b;
  Strided out;
  Index b_count;  ///< `b` repeats after this many elements.

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index at = team.index();
    const Floats<N> left = load<T, N>(a, at);
    const Floats<N> right = load<T, N>(b, at % (b_count / N));
    store<T, N>(out, at, [&](int i) { return left[i] + right[i]; });
  }
};

struct DropoutKernel {
  static constexpr int pack = 8;
  const void* x;
  const std::int64_t* row_keys;
  void* out;
  Index width;
  std::uint32_t site;
  std::uint32_t threshold;
  float gain;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index at = team.index();
    const Index row = at * N / width;
    const auto column = static_cast<std::uint32_t>(at * N - row * width);
    const std::uint32_t seed = dropout_mask::row_seed(static_cast<std::uint32_t>(row_keys[row]), site);
    const Floats<N> values = load<T, N>(x, at);
    store<T, N>(out, at,
                [&](int i) { return values[i] * (dropout_mask::keeps(seed, column + i, threshold) ? gain : 0); });
  }
};

/// A thread turns a pack of a head's first half with its partner in the second.
struct RotaryKernel {
  static constexpr int pack = 8;
  Strided x;
  const float* angles;
  Strided out;
  Index heads;
  Index half_size;
  float direction;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index half = half_size / N;
    const Index head = team.index() / half;  // counted over all rows
    const Index within = team.index() - head * half;
    const Index at = 2 * half * head + within;
    const Index angle_at = 2 * half * (head / heads) + within;
    const Floats<N> first = load<T, N>(x, at);
    const Floats<N> second = load<T, N>(x, at + half);
    const Floats<N> cosines = load<float, N>(angles, angle_at);
    const Floats<N> sines = load<float, N>(angles, angle_at + half);
    store<T, N>(out, at, [&](int i) { return first[i] * cosines[i] - second[i] * sines[i] * direction; });
    store<T, N>(out, at + half, [&](int i) { return second[i] * cosines[i] + first[i] * sines[i] * direction; });
  }
};

struct ValueAndSlope {
  float value;
  float slope;
};

/// Of x * sigmoid(inner), where `inner` is a function of x.
KEEL_DEVICE ValueAndSlope times_sigmoid(float x, float inner, float inner_slope) {
  const float sigmoid = quick_reciprocal(1 + quick_exp(-inner));
  return {x * sigmoid, sigmoid + x * sigmoid * (1 - sigmoid) * inner_slope};
}

template <Activation Kind>
KEEL_DEVICE ValueAndSlope activated(float x) {
  if constexpr (Kind == Activation::silu) {
    return times_sigmoid(x, x, 1);
  } else if constexpr (Kind == Activation::quick_gelu) {
    return times_sigmoid(x, quick_gelu_steepness * x, quick_gelu_steepness);
  } else if constexpr (Kind == Activation::sigmoid) {
    const float sigmoid = quick_reciprocal(1 + quick_exp(-x));
    return {sigmoid, sigmoid * (1 - sigmoid)};
  } else if constexpr (Kind == Activation::clamped_swiglu) {
    const ValueAndSlope inner = activated<Activation::quick_gelu>(x > swiglu_limit ? swiglu_limit : x);
    return {inner.value, x > swiglu_limit ? 0 : inner.slope};
  } else if constexpr (Kind == Activation::gelu_tanh) {
    // (1 + tanh(u)) / 2 is sigmoid(2u).
    constexpr float linear = 1.5957691216F;  // 2 sqrt(2 / pi)
    constexpr float cubic = linear * 0.044715F;
    return times_sigmoid(x, x * (linear + cubic * x * x), linear + 3 * cubic * x * x);
  } else if constexpr (Kind == Activation::gelu) {
    const float share = 0.5F * (1 + ::erff(x * 0.70710678119F));
    const float density = 0.39894228040F * quick_exp(-0.5F * x * x);
    return {x * share, share + x * density};
  } else {
    // A NaN fails both comparisons, and so passes through.
    if (x <= 0) return {0, 0};
    return {x, x > 0 ? 1 : x};
  }
}

/// What a gated layer makes of its up projection.
KEEL_DEVICE ValueAndSlope multiplier_of(Activation activation, float up) {
  if (activation != Activation::clamped_swiglu) return {up, 1};
  if (up > swiglu_limit) return {1 + swiglu_limit, 0};
  return up < -swiglu_limit ? ValueAndSlope{1 - swiglu_limit, 0} : ValueAndSlope{1 + up, 1};
}

/// The value of the up projection that leaves the activation as it is.
KEEL_DEVICE float neutral_multiplier(Activation activation) { return activation == Activation::clamped_swiglu ? 0 : 1; }

/// Hands `work` the activation as a constant, so that there is one branch for a pack and not one for each element.
KEEL_DEVICE void with_constant(Activation activation, const auto& work) {
  switch (activation) {
    case Activation::silu:
      return work(std::integral_constant<Activation, Activation::silu>{});
    case Activation::gelu:
      return work(std::integral_constant<Activation, Activation::gelu>{});
    case Activation::gelu_tanh:
      return work(std::integral_constant<Activation, Activation::gelu_tanh>{});
    case Activation::relu:
      return work(std::integral_constant<Activation, Activation::relu>{});
    case Activation::quick_gelu:
      return work(std::integral_constant<Activation, Activation::quick_gelu>{});
    case Activation::sigmoid:
      return work(std::integral_constant<Activation, Activation::sigmoid>{});
    case Activation::clamped_swiglu:
      return work(std::integral_constant<Activation, Activation::clamped_swiglu>{});
  }
}

struct ActivateKernel {
  static constexpr int pack = 8;
  Activation activation;
  Strided x;
  Strided up;
  void* out;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index at = team.index();
    const Floats<N> gates = load<T, N>(x, at);
    const Floats<N> ups = load_or<T, N>(up, at, neutral_multiplier(activation));
    with_constant(activation, [&](auto kind) {
      store<T, N>(out, at, [&](int i) {
        return activated<decltype(kind)::value>(gates[i]).value * multiplier_of(decltype(kind)::value, ups[i]).value;
      });
    });
  }
};

struct ActivateBackwardKernel {
  static constexpr int pack = 8;
  Activation activation;
  Strided x;
  Strided up;
  const void* out_gradient;
  Strided x_gradient;
  Strided up_gradient;
  void* out;  ///< Optional: the forward result, which costs one more store here.

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index at = team.index();
    const Floats<N> gates = load<T, N>(x, at);
    const Floats<N> upstream = load<T, N>(out_gradient, at);
    const Floats<N> ups = load_or<T, N>(up, at, neutral_multiplier(activation));
    std::array<ValueAndSlope, N> results{};
    std::array<ValueAndSlope, N> factors{};
    with_constant(activation, [&](auto kind) {
      for_lanes<N>([&](int i) {
        results[i] = activated<decltype(kind)::value>(gates[i]);
        factors[i] = multiplier_of(decltype(kind)::value, ups[i]);
      });
    });
    store<T, N>(x_gradient, at, [&](int i) { return upstream[i] * factors[i].value * results[i].slope; });
    if (up.data != nullptr)
      store<T, N>(up_gradient, at, [&](int i) { return upstream[i] * results[i].value * factors[i].slope; });
    if (out != nullptr) store<T, N>(out, at, [&](int i) { return results[i].value * factors[i].value; });
  }
};

}  // namespace keel::cuda
