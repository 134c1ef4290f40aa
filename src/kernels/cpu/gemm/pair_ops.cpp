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

bool has_pair_instruction() { return HWY_NATIVE_DOT_BF16 != 0; }

}  // namespace
}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::cpu {

HWY_EXPORT(list_pair_ops);
HWY_EXPORT(has_pair_instruction);

const MatrixOps& pair_ops() { return *HWY_DYNAMIC_DISPATCH(list_pair_ops)(); }

bool pairs_are_faster() {
#if HWY_ARCH_X86
  // The instruction does twice the work of an fp32 multiply-add, but only AMD's processors issue it as often.
  if (!__builtin_cpu_is("amd")) return false;
#endif
  return HWY_DYNAMIC_DISPATCH(has_pair_instruction)();
}

}  // namespace keel::cpu
#endif
