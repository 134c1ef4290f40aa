#include "kernels/cpu/row_ops.h"

#include <c10/util/Half.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <type_traits>

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/row_ops.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {
namespace {

// Where fp16 has no instructions, Highway's emulation turns NaN and infinities into finite numbers.
using Fp16 = std::conditional_t<(HWY_TARGET & (HWY_SSE2 | HWY_EMU128 | HWY_SCALAR)) != 0, c10::Half, hwy::float16_t>;

template <typename Element>
constexpr bool converts_in_vectors = hwy::IsSpecialFloat<Element>();

/// Calls `body` with a pointer of the array's type.
template <typename Body>
HWY_INLINE void with_elements(Array array, const Body& body) {
  if (array.storage == Storage::bf16) return body(static_cast<hwy::bfloat16_t*>(array.data));
  if (array.storage == Storage::fp16) return body(static_cast<Fp16*>(array.data));
  return body(array.floats());
}

void widen(Array from, float* to, Index count) {
  with_elements(from, [=]<typename Element>(const Element* elements) HWY_ATTR {
    if constexpr (converts_in_vectors<Element>) {
      for_each_vector(count, [=](auto at) HWY_ATTR { at.store(hn::PromoteTo(float_tag, at.load(elements)), to); });
    } else {
      std::copy_n(elements, count, to);
    }
  });
}

void narrow(const float* from, Array to, Index count) {
  with_elements(to, [=]<typename Element>(Element* elements) HWY_ATTR {
    if constexpr (converts_in_vectors<Element>) {
      using Tag = hn::Rebind<Element, FloatTag>;
      for_each_vector(count, [=](auto at) HWY_ATTR { at.store(hn::DemoteTo(Tag(), at.load(from)), elements); });
    } else {
      std::copy_n(from, count, elements);
    }
  });
}

void pair(Array from, Index stride, Index rows, Index width, Rows to) {
  // Short pieces of distant rows defeat the hardware's prefetcher.
  constexpr Index rows_ahead = 16;
  const auto* const first = static_cast<const std::uint16_t*>(from.data);
  for (Index row = 0; row < rows; row += 2) {
    for_each_vector(width, [=](auto at) HWY_ATTR {
      const auto load = [&](Index which) HWY_ATTR {
        const std::uint16_t* halves = first + which * stride;
        __builtin_prefetch(halves + rows_ahead * stride + at.first);
        return which < rows ? hn::PromoteTo(bits_tag, at.load(halves)) : splat_bits(0);
      };
      const Bits low = load(HWY_IS_LITTLE_ENDIAN ? row : row + 1);
      const Bits high = load(HWY_IS_LITTLE_ENDIAN ? row + 1 : row);
      at.store(hn::BitCast(float_tag, hn::Or(low, hn::ShiftLeft<16>(high))), to[row / 2]);
    });
  }
}

void add(const float* a, const float* b, float* out, Index count) {
  for_each_vector(count, [=](auto at) HWY_ATTR { at.store(hn::Add(at.load(a), at.load(b)), out); });
}

void scale(const float* x, float factor, float* out, Index count) {
  for_each_vector(count, [=](auto at) HWY_ATTR { at.store(hn::Mul(at.load(x), splat(factor)), out); });
}

void multiply_add(const float* a, const float* b, float* sum, Index count) {
  for_each_vector(count, [=](auto at) HWY_ATTR { at.store(hn::MulAdd(at.load(a), at.load(b), at.load(sum)), sum); });
}

void add_scaled(const float* x, float factor, float* sum, Index count) {
  for_each_vector(count, [=](auto at) HWY_ATTR { at.store(hn::MulAdd(at.load(x), splat(factor), at.load(sum)), sum); });
}

float dot(const float* a, const float* b, Index count) {
  return sum_over(count, [=](auto at) HWY_ATTR { return hn::Mul(at.load(a), at.load(b)); });
}

double sum_of_squares(const float* x, Index count) {
  const float sum = dot(x, x, count);
  if (std::isfinite(sum)) return sum;
  // The squares may merely have outgrown fp32.
  double wide_sum = 0;
  for (Index i = 0; i < count; ++i) wide_sum += static_cast<double>(x[i]) * x[i];
  return wide_sum;
}

void norm(const NormRow& row, float eps, const float* bias, float* out) {
  const auto [kind, width, input, weight, statistics, weight_offset] = row;
  const auto value = [&](auto at) HWY_ATTR { return at.load(input); };
  const float mean = kind == NormKind::layer ? sum_over(width, value) / width : 0;
  const auto centred = [&](auto at) HWY_ATTR { return hn::Sub(value(at), splat(mean)); };
  const float squares = sum_over(width, [&](auto at) HWY_ATTR { return hn::Mul(centred(at), centred(at)); });
  const float inverse_deviation = 1 / std::sqrt(squares / width + eps);
  statistics[0] = mean;
  statistics[1] = inverse_deviation;
  for_each_vector(width, [&](auto at) HWY_ATTR {
    const Floats result =
        hn::Mul(hn::Mul(centred(at), splat(inverse_deviation)), hn::Add(at.load(weight), splat(weight_offset)));
    at.store(bias != nullptr ? hn::Add(result, at.load(bias)) : result, out);
  });
}

void norm_backward(const NormRow& row, const NormRowGradients& gradients) {
  const auto [kind, width, input, weight, statistics, weight_offset] = row;
  const auto [upstream, residual, input_gradient, weight_sums, bias_sums] = gradients;
  const Floats mean = splat(statistics[0]);
  const Floats inverse_deviation = splat(statistics[1]);
  const auto normalised = [&](auto at) HWY_ATTR { return hn::Mul(hn::Sub(at.load(input), mean), inverse_deviation); };
  const auto weighted = [&](auto at) HWY_ATTR {
    return hn::Mul(at.load(upstream), hn::Add(at.load(weight), splat(weight_offset)));
  };
  const float along = sum_over(width, [&](auto at) HWY_ATTR { return hn::Mul(weighted(at), normalised(at)); }) / width;
  const float offset = kind == NormKind::layer ? sum_over(width, weighted) / width : 0;
  for_each_vector(width, [&](auto at) HWY_ATTR {
    const Floats unit = normalised(at);
    const Floats across = hn::NegMulAdd(unit, splat(along), hn::Sub(weighted(at), splat(offset)));
    at.store(hn::MulAdd(at.load(upstream), unit, at.load(weight_sums)), weight_sums);
    at.store(hn::Add(at.load(upstream), at.load(bias_sums)), bias_sums);
    at.store(hn::MulAdd(across, inverse_deviation, residual != nullptr ? at.load(residual) : splat(0)), input_gradient);
  });
}

void rotary(const float* x, const float* angles, bool inverse, float* out, Index count) {
  const Index half = count / 2;
  const Floats direction = splat(inverse ? -1 : 1);
  for_each_vector(half, [=](auto at) HWY_ATTR {
    const Floats cosine = at.load(angles);
    const Floats sine = hn::Mul(at.load(angles + half), direction);
    const Floats first = at.load(x);
    const Floats second = at.load(x + half);
    at.store(hn::NegMulAdd(second, sine, hn::Mul(first, cosine)), out);
    at.store(hn::MulAdd(first, sine, hn::Mul(second, cosine)), out + half);
  });
}

/// A function's value and derivative. Most activations are x times a gate between 0 and 1.
struct Gate {
  Floats value;
  Floats slope;
};

HWY_INLINE Gate sigmoid_gate(Floats x) {
  const Floats decay = exponential(hn::Neg(hn::Abs(x)));
  const Floats larger = hn::Div(splat(1), hn::Add(splat(1), decay));
  const Floats smaller = hn::Mul(decay, larger);
  return {hn::IfThenElse(hn::Lt(x, splat(0)), smaller, larger), hn::Mul(smaller, larger)};
}

/// (1 + tanh(u)) / 2 is sigmoid(2u).
HWY_INLINE Gate tanh_gate(Floats x) {
  constexpr float linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr float cubic = 0.044715F * linear;
  const Floats square = hn::Mul(x, x);
  const Gate gate = sigmoid_gate(hn::Mul(x, hn::MulAdd(square, splat(cubic), splat(linear))));
  return {gate.value, hn::Mul(gate.slope, hn::MulAdd(square, splat(3 * cubic), splat(linear)))};
}

/// The normal distribution function to 1e-7: formula 26.2.17 of Abramowitz and Stegun.
HWY_INLINE Gate normal_gate(Floats x) {
  constexpr float peak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  const Floats density = hn::Mul(splat(peak), exponential(hn::Mul(hn::Mul(x, x), splat(-0.5F))));
  const Floats t = hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(0.2316419F), splat(1)));
  Floats series = hn::MulAdd(splat(1.330274429F), t, splat(-1.821255978F));
  series = hn::MulAdd(series, t, splat(1.781477937F));
  series = hn::MulAdd(series, t, splat(-0.356563782F));
  series = hn::MulAdd(series, t, splat(0.319381530F));
  const Floats tail = hn::Mul(hn::Mul(series, t), density);
  return {hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail)), density};
}

HWY_INLINE Gate gate_of(Activation activation, Floats x) {
  if (activation == Activation::silu) return sigmoid_gate(x);
  if (activation == Activation::gelu_tanh) return tanh_gate(x);
  if (activation == Activation::gelu) return normal_gate(x);
  if (activation == Activation::quick_gelu || activation == Activation::clamped_swiglu) {
    const Gate gate = sigmoid_gate(hn::Mul(x, splat(quick_gelu_steepness)));
    return {gate.value, hn::Mul(gate.slope, splat(quick_gelu_steepness))};
  }
  return {hn::IfThenElseZero(hn::Gt(x, splat(0)), splat(1)), splat(0)};
}

/// Keeps a NaN, which Min() and Max() need not.
HWY_INLINE Gate clamped(Floats x, float least) {
  const auto is_high = hn::Gt(x, splat(swiglu_limit));
  const auto is_low = hn::Lt(x, splat(least));
  return {hn::IfThenElse(is_high, splat(swiglu_limit), hn::IfThenElse(is_low, splat(least), x)),
          hn::IfThenZeroElse(hn::Or(is_high, is_low), splat(1))};
}

HWY_INLINE Gate activated(Activation activation, Floats x) {
  if (activation == Activation::sigmoid) return sigmoid_gate(x);
  const Gate input = activation == Activation::clamped_swiglu ? clamped(x, -HUGE_VALF) : Gate{x, splat(1)};
  const Gate gate = gate_of(activation, input.value);
  return {hn::Mul(input.value, gate.value), hn::Mul(hn::MulAdd(input.value, gate.slope, gate.value), input.slope)};
}

HWY_INLINE Gate multiplier_of(Activation activation, Floats up) {
  if (activation != Activation::clamped_swiglu) return {up, splat(1)};
  const Gate inner = clamped(up, -swiglu_limit);
  return {hn::Add(inner.value, splat(1)), inner.slope};
}

void activate(Activation activation, const float* x, const float* up, float* out, Index count) {
  for_each_vector(count, [=](auto at) HWY_ATTR {
    const Floats result = activated(activation, at.load(x)).value;
    at.store(up != nullptr ? hn::Mul(result, multiplier_of(activation, at.load(up)).value) : result, out);
  });
}

void activate_backward(Activation activation, const float* x, const float* up, const float* out_gradient,
                       float* x_gradient, float* up_gradient, float* out, Index count) {
  for_each_vector(count, [=](auto at) HWY_ATTR {
    const Floats upstream = at.load(out_gradient);
    auto [value, slope] = activated(activation, at.load(x));
    Floats result = hn::Mul(upstream, slope);
    if (up != nullptr) {
      const Gate factor = multiplier_of(activation, at.load(up));
      at.store(hn::Mul(hn::Mul(upstream, value), factor.slope), up_gradient);
      result = hn::Mul(result, factor.value);
      value = hn::Mul(value, factor.value);
    }
    at.store(result, x_gradient);
    if (out != nullptr) at.store(value, out);
  });
}

void dropout(DropoutRule rule, std::uint32_t seed, const float* x, float* out, Index count) {
  for_each_vector(count, [=](auto at) HWY_ATTR {
    const Bits columns = hn::Iota(bits_tag, static_cast<std::uint32_t>(at.first));
    at.store(hn::Mul(at.load(x), dropout_factors(splat_bits(seed), columns, rule.threshold, rule.kept)), out);
  });
}

void adamw(const AdamWStep& step, float* master, float* gradient, float* mean, float* variance, Index count) {
  const Floats gradient_scale = splat(step.gradient_scale);
  const Floats mean_rate = splat(1 - step.beta1);
  const Floats variance_kept = splat(step.beta2);
  const Floats variance_rate = splat(1 - step.beta2);
  const Floats deviation_scale = splat(1 / std::sqrt(1 - std::pow(step.beta2, step.count)));
  const Floats eps = splat(step.eps);
  const Floats weight_kept = splat(1 - step.lr * step.weight_decay);
  const Floats step_size = splat(step.lr / (1 - std::pow(step.beta1, step.count)));
  for_each_vector(count, [&](auto at) HWY_ATTR {
    const Floats scaled = hn::Mul(at.load(gradient), gradient_scale);
    const Floats new_mean = hn::MulAdd(hn::Sub(scaled, at.load(mean)), mean_rate, at.load(mean));
    const Floats new_variance =
        hn::MulAdd(hn::Mul(scaled, variance_rate), scaled, hn::Mul(at.load(variance), variance_kept));
    const Floats direction = hn::Div(new_mean, hn::MulAdd(hn::Sqrt(new_variance), deviation_scale, eps));
    at.store(hn::NegMulAdd(direction, step_size, hn::Mul(at.load(master), weight_kept)), master);
    at.store(new_mean, mean);
    at.store(new_variance, variance);
    at.store(splat(0), gradient);
  });
}

void sgd(const SgdStep& step, float* master, float* gradient, float* velocity, Index count) {
  for_each_vector(count, [=](auto at) HWY_ATTR {
    const Floats weight = at.load(master);
    Floats direction =
        hn::MulAdd(weight, splat(step.weight_decay), hn::Mul(at.load(gradient), splat(step.gradient_scale)));
    if (velocity != nullptr) {
      direction = hn::MulAdd(at.load(velocity), splat(step.momentum), direction);
      at.store(direction, velocity);
    }
    at.store(hn::NegMulAdd(direction, splat(step.lr), weight), master);
    at.store(splat(0), gradient);
  });
}

const RowOps* list_row_ops() {
  static constexpr RowOps ops{widen,   narrow,         pair, add,           scale,  multiply_add, add_scaled,
                              dot,     sum_of_squares, norm, norm_backward, rotary, activate,     activate_backward,
                              dropout, adamw,          sgd};
  return &ops;
}

}  // namespace
}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::cpu {

HWY_EXPORT(list_row_ops);

const RowOps& row_ops() { return *HWY_DYNAMIC_DISPATCH(list_row_ops)(); }

}  // namespace keel::cpu
#endif
