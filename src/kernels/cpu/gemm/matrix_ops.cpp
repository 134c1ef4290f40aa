#include "kernels/cpu/gemm/matrix_ops.h"

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/gemm/matrix_ops.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/gemm/matrix_ops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {
namespace {

struct Fp32Arithmetic {
  static HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) { return hn::MulAdd(a, b, sum); }
};

const MatrixOps* list_matrix_ops() { return list_ops_of<Fp32Arithmetic>(); }

}  // namespace
}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::cpu {

HWY_EXPORT(list_matrix_ops);

const MatrixOps& matrix_ops() { return *HWY_DYNAMIC_DISPATCH(list_matrix_ops)(); }

}  // namespace keel::cpu
#endif
