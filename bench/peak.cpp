// Prints the fp32 GFLOP/s of independent fused multiply-adds on all cores.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "base/parallel.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "peak.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

/// Returns the number of operations done.
double multiply_and_add() {
  constexpr Index chains = HWY_ARCH_X86 ? 12 : 24;  // Enough to hide the latency; few enough to stay in registers.
  constexpr Index steps = 10'000'000;
  volatile float opaque = 0.5F;
  const Floats half = splat(opaque);
  Floats values[chains];
#pragma GCC unroll 24
  for (Floats& value : values) value = splat(opaque);
  for (Index step = 0; step < steps; ++step) {
#pragma GCC unroll 24
    for (Floats& value : values) value = hn::MulAdd(half, half, value);
  }
#pragma GCC unroll 24
  for (const Floats& value : values) opaque = hn::ReduceSum(float_tag, value);
  return 2.0 * lanes * chains * steps;
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::cpu {

HWY_EXPORT(multiply_and_add);

double measure_gflops(int threads) {
  const auto start = std::chrono::steady_clock::now();
  double operations = 0;
#pragma omp parallel num_threads(threads) reduction(+ : operations)
  operations += HWY_DYNAMIC_DISPATCH(multiply_and_add)();
  return operations / std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace keel::cpu

int main() {
  constexpr int trials = 20;
  double best = 0;
  for (int trial = 0; trial < trials; ++trial)
    best = std::max(best, keel::cpu::measure_gflops(keel::available_cores()));
  fmt::println("{:.1f}", best);
}
#endif
