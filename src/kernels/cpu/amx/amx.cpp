#include "kernels/cpu/amx/amx.h"

#if defined(__x86_64__) && defined(__linux__)
#include <hwy/base.h>
#include <hwy/targets.h>
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

HWY_PUSH_ATTRIBUTES("avx512f,avx512bw,avx512vl,avx512dq,avx512bf16,bmi2,amx-tile,amx-bf16")
#include "kernels/cpu/amx/multiply-inl.h"
#include "kernels/cpu/amx/pack-inl.h"
HWY_POP_ATTRIBUTES

namespace keel::cpu::amx {

const Ops* ops() {
  constexpr int request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int tile_data = 18;
  static constexpr Ops all{pack, multiply, multiply_in_cache, spin, configure, release};
  // Every processor with tiles has this target too, so whoever holds Highway to a lower one also does without them.
  if ((hwy::SupportedTargets() & HWY_AVX3_SPR) == 0) return nullptr;
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0 ? &all : nullptr;
}

}  // namespace keel::cpu::amx
#else
const keel::cpu::amx::Ops* keel::cpu::amx::ops() { return nullptr; }
#endif
