#pragma once

#include <cstdint>
#include <string>

#include "kernels/cuda/parts.h"

namespace keel {

/// What one rank computes on. Speeds are what is usually attained, in operations or bytes a second, and serve only
/// to estimate time.
struct Hardware {
  std::string name;
  bool is_accelerator = true;
  std::int64_t device_bytes = 0;  ///< Of an accelerator.
  // The machine that it is usually found in.
  int devices_per_machine = 0;
  std::int64_t machine_bytes = 0;

  double fp32_rate = 0;
  double narrow_rate = 0;  ///< Of 16-bit products.
  double memory_rate = 0;
  double host_link_rate = 0;
  double near_link_rate = 0;  ///< Between the ranks of a machine.
  double far_link_rate = 0;   ///< Between machines, for each rank.
  double seconds_per_message = 0;
  double seconds_per_operation = 0;  ///< Of the host, to start one.
  int architecture = 0;              ///< The compute capability for which the CUDA kernels are rehearsed; 0 for none.
  int channels = 0;                  ///< That NCCL opens in a group: many over NVLink, and few over PCIe.
  int multiprocessors = 0;
  bool has_bf16 = true;  ///< Of an accelerator.
  bool is_cuda = true;   ///< Of an accelerator. A plug-in's is rehearsed with the portable kernels.
  cuda::Parts dropped_kernels;

  bool has_fp8() const { return is_cuda && architecture >= cuda::first_with_fp8; }
  /// The makers' peak is twice that of 16 bits, and a little less of it is attained.
  double fp8_rate() const { return 1.8 * narrow_rate; }
};

/// A row of the table, or an error that lists them. "cpu" is for cpu_hardware().
Hardware accelerator_named(const std::string& name);
/// The row whose memory is nearest, among those of that architecture if there are any.
Hardware accelerator_like(std::int64_t device_bytes, int architecture = 0);
/// That many of this machine's cores. It measures nothing, so that one machine always gives one plan.
Hardware cpu_hardware(double cores);

/// Of the disk behind `memory.offload_dir`.
constexpr double disk_rate = 2e9;

}  // namespace keel
