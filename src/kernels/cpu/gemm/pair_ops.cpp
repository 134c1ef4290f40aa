#include "kernels/cpu/gemm/matrix_ops.h"

// The targets that multiply pairs of bf16, and the plainest ones, on which the tests emulate that.
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3_ZEN4 | HWY_NEON_BF16 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR))

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/pair_ops.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/gemm/matrix_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {
namespace {

struct PairArithmetic {
  static HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
#if HWY_TARGET == HWY_SCALAR  // Its vectors have no room for a pair.
    const auto low = [](Floats x) { return hn::BitCast(float_tag, hn::ShiftLeft<16>(hn::BitCast(bits_tag, x))); };
    const auto high = [](Floats x) { return hn::And(x, hn::BitCast(float_tag, splat_bits(0xffff0000))); };
    return hn::MulAdd(low(a), low(b), hn::MulAdd(high(a), high(b), sum));
#else
    const hn::Repartition<hwy::bfloat16_t, FloatTag> halves;
    Floats other = splat(0);  // Only the emulation uses it.
    sum = hn::ReorderWidenMulAccumulate(float_tag, hn::BitCast(halves, a), hn::BitCast(halves, b), sum, other);
    return hn::RearrangeToOddPlusEven(sum, other);
#endif
  }
};

const MatrixOps* list_pair_ops() { return list_ops_of<PairArithmetic>(); }

template <typename At>
HWY_INLINE auto load_rounded(At at, const float* from) {
  return hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, FloatTag>(), at.load(from));
}

void round_along_rows(Rows from, Index rows, Index width, Rows to) {
  for (Index row = 0; row < rows; ++row) {
    if (width % 2 != 0) to[row][width / 2] = 0;
    auto* halves = reinterpret_cast<hwy::bfloat16_t*>(to[row]);
    for_each_vector(width, [&](auto at) HWY_ATTR { at.store(load_rounded(at, from[row]), halves); });
  }
}

void round_across_rows(Rows from, Index rows, Index width, Rows to) {
  for (Index row = 0; row < rows; row += 2) {
    for_each_vector(width, [&](auto at) HWY_ATTR {
      const auto bits_of = [&](Index which) HWY_ATTR {
        if (which == rows) return splat_bits(0);
        return hn::PromoteTo(bits_tag,
                             hn::BitCast(hn::Rebind<std::uint16_t, FloatTag>(), load_rounded(at, from[which])));
      };
      const Bits low = bits_of(HWY_IS_LITTLE_ENDIAN ? row : row + 1);
      const Bits high = bits_of(HWY_IS_LITTLE_ENDIAN ? row + 1 : row);
      at.store(hn::BitCast(float_tag, hn::Or(low, hn::ShiftLeft<16>(high))), to[row / 2]);
    });
  }
}

const PairRounding* list_pair_rounding() {
  static constexpr PairRounding rounding{round_along_rows, round_across_rows};
  return &rounding;
}

bool has_pair_instruction() { return HWY_NATIVE_DOT_BF16 != 0; }

}  // namespace
}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::cpu {

HWY_EXPORT(list_pair_ops);
HWY_EXPORT(list_pair_rounding);
HWY_EXPORT(has_pair_instruction);

const MatrixOps& pair_ops() { return *HWY_DYNAMIC_DISPATCH(list_pair_ops)(); }

const PairRounding& pair_rounding() { return *HWY_DYNAMIC_DISPATCH(list_pair_rounding)(); }

bool pairs_are_faster() {
#if HWY_ARCH_X86
  // The instruction does twice the work of an fp32 multiply-add, but only AMD's processors issue it as often.
  if (!__builtin_cpu_is("amd")) return false;
#endif
  return HWY_DYNAMIC_DISPATCH(has_pair_instruction)();
}

}  // namespace keel::cpu
#endif
