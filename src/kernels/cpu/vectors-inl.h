// What all vector code shares. Highway includes it once per target, hence the toggling guard.
#if defined(KEEL_KERNELS_CPU_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KEEL_KERNELS_CPU_VECTORS_INL_H
#undef KEEL_KERNELS_CPU_VECTORS_INL_H
#else
#define KEEL_KERNELS_CPU_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include "kernels/cpu/array.h"
#include "kernels/dropout_mask.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using BitsTag = hn::RebindToUnsigned<FloatTag>;
using Floats = hn::Vec<FloatTag>;
using Bits = hn::Vec<BitsTag>;

constexpr FloatTag float_tag;
constexpr BitsTag bits_tag;
constexpr Index lanes = hn::MaxLanes(float_tag);

HWY_INLINE Floats splat(float value) { return hn::Set(float_tag, value); }
HWY_INLINE Bits splat_bits(std::uint32_t value) { return hn::Set(bits_tag, value); }

/// The place of one vector in some arrays. Only the last may be partial; its missing lanes load as zero.
template <bool partial>
struct Place {
  Index first = 0;
  Index count = lanes;

  template <typename Element>
  HWY_INLINE auto load(const Element* array) const {
    const hn::Rebind<Element, FloatTag> tag;
    if constexpr (partial) {
      return hn::LoadN(tag, array + first, count);
    } else {
      return hn::LoadU(tag, array + first);
    }
  }

  template <typename Vector, typename Element>
  HWY_INLINE void store(Vector value, Element* array) const {
    const hn::Rebind<Element, FloatTag> tag;
    if constexpr (partial) {
      hn::StoreN(value, tag, array + first, count);
    } else {
      hn::StoreU(value, tag, array + first);
    }
  }

  /// `value` with `filler` in the missing lanes.
  HWY_INLINE Floats padded(Floats value, float filler) const {
    return partial ? hn::IfThenElse(hn::FirstN(float_tag, count), value, splat(filler)) : value;
  }
};

/// Calls `body(place)` for the vectors that cover [0, count).
template <typename Body>
HWY_INLINE HWY_FLATTEN void for_each_vector(Index count, const Body& body) {
  Index first = 0;
  for (; first + lanes <= count; first += lanes) body(Place<false>{first});
  if (first < count) body(Place<true>{first, count - first});
}

/// The sum of `term(place)` over [0, count).
template <typename Term>
HWY_INLINE HWY_FLATTEN float sum_over(Index count, const Term& term) {
  // Two sums take turns, so that an addition need not wait for the one before.
  Floats waiting = splat(0);
  Floats next = splat(0);
  for_each_vector(count, [&](auto at) HWY_ATTR {
    const Floats sum = hn::Add(next, at.padded(term(at), 0));
    next = waiting;
    waiting = sum;
  });
  return hn::ReduceSum(float_tag, hn::Add(waiting, next));
}

/// e^x for x below 88, to about 2e-7; NaN stays NaN. It is exactly 0 below e^-64, which keeps subnormal numbers,
/// on which x86 is a hundred times slower, out of the matrix products that follow a softmax.
HWY_INLINE Floats exponential(Floats x) {
  // Adding this rounds to an integer, and leaves that integer's biased exponent in the low bits.
  const Floats rounder = splat(0x1.8p23F + 127);
  const Floats shifted = hn::MulAdd(x, splat(1.44269504F), rounder);
  const Floats power = hn::Sub(shifted, rounder);
  // ln 2 in two parts, of which the first multiplies exactly.
  const Floats rest = hn::MulAdd(power, splat(2.12194440e-4F), hn::MulAdd(power, splat(-0.693359375F), x));
  Floats series = hn::MulAdd(splat(8.29031505e-3F), rest, splat(4.18979302e-2F));
  series = hn::MulAdd(series, rest, splat(1.66676357e-1F));
  series = hn::MulAdd(series, rest, splat(4.99991506e-1F));
  series = hn::MulAdd(series, rest, splat(9.99999702e-1F));
  series = hn::MulAdd(series, rest, splat(1));
  const Floats two_to_power = hn::BitCast(float_tag, hn::ShiftLeft<23>(hn::BitCast(bits_tag, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-64)), hn::Mul(series, two_to_power));
}

/// dropout_mask::keeps for a vector: `kept` where it holds, else 0.
HWY_INLINE Floats dropout_factors(Bits seeds, Bits columns, std::uint32_t threshold, float kept) {
  Bits x = hn::Add(seeds, hn::Mul(columns, splat_bits(dropout_mask::column_step)));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), splat_bits(dropout_mask::first_multiplier));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<15>(x)), splat_bits(dropout_mask::second_multiplier));
  x = hn::Xor(x, hn::ShiftRight<15>(x));
  return hn::IfThenZeroElse(hn::RebindMask(float_tag, hn::Lt(x, splat_bits(threshold))), splat(kept));
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
