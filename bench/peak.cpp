// Prints the fp32 GFLOP/s of independent fused multiply-adds on all cores.
#include "kernels/cpu/gemm/peak.h"

#include <fmt/format.h>

#include "base/parallel.h"

int main() {
  using namespace keel;
  fmt::println("{:.1f}", cpu::measure_peak(available_cores(), cpu::Storage::fp32, 20, 10'000'000) / 1e9);
}
