#pragma once

#include <memory>
#include <string>

#include "comm/placement.h"
#include "config/run_file.h"
#include "kernels/device.h"
#include "kernels/memory_pool.h"
#include "kernels/offload_file.h"

namespace keel {

/// This machine's cores, or one of its accelerators.
class LocalDevice final : public Device {
 public:
  /// Follows the run's `device`, `kernels`, `threads` and `memory`.
  LocalDevice(const RunFile& run, const Placement& placement);

  at::Device where() const override { return where_; }
  const Kernels& kernels() const override { return *kernels_; }
  const Kernels& host_kernels() const override { return *host_kernels_; }
  Tensor allocate(std::int64_t count, at::ScalarType dtype, Location location, Role role) const override;
  void evict(const Tensor& tensor) const override;
  Tensor to_host(const Tensor& tensor) const override { return tensor.cpu(); }

  /// Takes that much memory from the system now, and keeps it for the tensors to come.
  void reserve(std::int64_t bytes) const;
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
  std::optional<std::string> offload_dir_;
  mutable std::optional<OffloadFile> offload_file_;  // made at its first use
};

/// How many accelerators the run would use on this machine: 0 if it runs on CPUs.
int count_accelerators(const RunFile& run);

struct AcceleratorMemory {
  std::int64_t free = 0;
  std::int64_t total = 0;
};

AcceleratorMemory accelerator_memory(int index);

}  // namespace keel
