#pragma once

// Include before any Highway header. The other targets add nothing that fp32 arithmetic uses, and each costs
// compile time. All that remain have a vector length known at compile time, which the kernels rely on.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR))
