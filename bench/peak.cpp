// Prints the GFLOP/s of independent multiply-adds on all cores, on the unit that fp32 uses, or given `bf16` that.
#include "kernels/cpu/gemm/peak.h"

#include <fmt/format.h>

#include <string_view>

#include "base/parallel.h"

int main(int argc, char** argv) {
  using namespace keel;
  const auto factors = argc > 1 && std::string_view(argv[1]) == "bf16" ? cpu::Storage::bf16 : cpu::Storage::fp32;
  fmt::println("{:.1f}", cpu::measure_peak(available_cores(), factors, 20, 10'000'000) / 1e9);
}
