#include "plan/hardware.h"

#include "base/error.h"
#include "base/text.h"
#include "config/scalars.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/kernels.h"

namespace keel {
namespace {

constexpr std::int64_t mebibytes(std::int64_t count) { return count << 20; }
constexpr std::int64_t gibibytes(std::int64_t count) { return count << 30; }

/// Rates are about 70% of the makers' peaks. Memory is what a program can have, a little under the name.
std::vector<Hardware> accelerators() {
  return {
      // name, accelerator, memory, devices, host memory; fp32, 16-bit, memory, host, near, far; message, operation;
      // architecture, channels, multiprocessors
      {"a100-40gb", true, mebibytes(40'300), 8, gibibytes(1000), 15e12, 220e12, 1.2e12, 20e9, 220e9, 20e9, 8e-6, 10e-6,
       80, 24, 108},
      {"a100-80gb", true, mebibytes(81'000), 8, gibibytes(1000), 15e12, 220e12, 1.5e12, 20e9, 220e9, 20e9, 8e-6, 10e-6,
       80, 24, 108},
      {"h100", true, mebibytes(81'000), 8, gibibytes(2000), 45e12, 650e12, 2.5e12, 45e9, 340e9, 40e9, 8e-6, 10e-6, 90,
       24, 132},
      {"h200", true, mebibytes(143'000), 8, gibibytes(2000), 45e12, 650e12, 3.5e12, 45e9, 340e9, 40e9, 8e-6, 10e-6, 90,
       24, 132},
      {"rtx-3090", true, mebibytes(24'100), 4, gibibytes(250), 24e12, 55e12, 0.7e12, 18e9, 10e9, 1e9, 15e-6, 10e-6, 86,
       4, 82},
      {"rtx-4090", true, mebibytes(24'100), 4, gibibytes(250), 50e12, 130e12, 0.75e12, 18e9, 10e9, 1e9, 15e-6, 10e-6,
       89, 4, 128},
  };
}

}  // namespace

Hardware accelerator_named(const std::string& name) {
  std::string wanted = lower_case(name);
  for (const auto& [alias, full] : {std::pair{"a100", "a100-80gb"}, {"h100-80gb", "h100"}, {"24gb", "rtx-4090"}}) {
    if (wanted == alias) wanted = full;
  }
  std::vector<std::string> names{"cpu"};
  for (const Hardware& hardware : accelerators()) {
    if (hardware.name == wanted) return hardware;
    names.push_back(hardware.name);
  }
  names.emplace_back("24gb");
  throw bad_input("--hardware must be {}, but is `{}`. For another size of card, add memory.limit=SIZE.", either(names),
                  printable(name));
}

Hardware accelerator_like(std::int64_t device_bytes, int architecture) {
  return std::ranges::min(accelerators(), {}, [&](const Hardware& hardware) {
    return std::pair(hardware.architecture != architecture, std::abs(hardware.device_bytes - device_bytes));
  });
}

Hardware cpu_hardware(double cores) {
  // Two fused multiply-adds a cycle at 3 GHz, of which the kernels reach three quarters.
  const double rate = cores * cpu_vector_floats() * 4 * 3e9 * 0.75;
  const double memory_rate = cores * 12e9;
  return {.name = "cpu",
          .is_accelerator = false,
          .fp32_rate = rate,
          .narrow_rate = rate * cpu_bf16_speedup(),
          .memory_rate = memory_rate,
          .host_link_rate = memory_rate,
          .near_link_rate = std::min(cores, 1.0) * 3e9,
          .far_link_rate = 0.5e9,
          .seconds_per_message = 5e-6,
          .seconds_per_operation = 15e-6};
}

}  // namespace keel
