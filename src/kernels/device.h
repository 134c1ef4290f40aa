#pragma once

#include <memory>
#include <string>

#include "comm/placement.h"
#include "config/run_file.h"
#include "kernels/kernels.h"
#include "kernels/memory_pool.h"

namespace keel {

/// Where this rank computes, and with what.
class Device {
 public:
  /// Follows the run's `device`, `kernels`, `threads` and `memory.limit`.
  Device(const RunFile& run, const Placement& placement);

  at::Device where() const { return where_; }
  const Kernels& kernels() const { return *kernels_; }
  /// For tensors in host memory, such as offloaded optimizer state.
  const Kernels& host_kernels() const { return *host_kernels_; }
  /// For host tensors that are often copied to and from the device.
  at::TensorOptions staging_options() const;
  const MemoryPool& pool() const { return pool_; }
  int threads() const { return threads_; }
  std::string description() const;

 private:
  at::Device where_;
  MemoryPool pool_;
  int threads_;
  bool portable_;
  std::unique_ptr<Kernels> kernels_;
  std::unique_ptr<Kernels> host_kernels_;
};

/// How many accelerators the run would use on this machine: 0 if it runs on CPUs.
int count_accelerators(const RunFile& run);

at::ScalarType dtype_of(Precision precision);

}  // namespace keel
