#pragma once

#include <memory>
#include <string>

#include "comm/placement.h"
#include "config/run_file.h"
#include "device/accelerator.h"
#include "device/device.h"
#include "device/memory_pool.h"
#include "device/offload_file.h"

namespace keel {

namespace watch {
class Activity;
}

/// The memory and streams of this machine's cores, or of one of its accelerators. LocalDevice adds the kernels.
class PhysicalDevice : public Device {
 public:
  /// Opens this rank's device of that kind, or else takes the cores, and follows the run's `threads` and `memory`.
  PhysicalDevice(const RunFile& run, const Placement& placement, std::optional<DeviceChoice> choice);

  at::Device where() const override { return accelerator_ ? accelerator_->where() : at::kCPU; }
  at::ScalarType total_type() const override;
  Tensor allocate(std::int64_t count, at::ScalarType dtype, Location location, Role role) const override;
  void evict(const Tensor& tensor) const override;
  Tensor to_host(const Tensor& tensor) const override { return tensor.cpu(); }

  bool copies_beside() const override { return accelerator_ != nullptr; }
  Pending upload(const std::function<void()>& copies) const override;
  Pending download(const std::function<void()>& copies) const override;
  void synchronize() const override;
  void read_settled(const Tensor& to, const Tensor& from) const override;

  /// The transport that suits the device, or null for one rank. `activity` hears of every call and wait, and must
  /// outlive the result.
  std::unique_ptr<Transport> connect(const Placement& placement, watch::Activity& activity) const;

  /// Takes that much memory from the system now, and keeps it for the tensors to come.
  void reserve(std::int64_t bytes) const;
  TensorBytes tensor_bytes() const;
  /// Of host tensors.
  const MemoryPool& pool() const { return pool_; }
  /// Null on CPUs.
  const Accelerator* accelerator() const { return accelerator_.get(); }
  int threads() const { return threads_; }

 private:
  std::unique_ptr<Accelerator> accelerator_;
  MemoryPool pool_;
  int threads_;
  std::optional<std::string> offload_dir_;
  mutable std::optional<OffloadFile> offload_file_;  // made at its first use
};

}  // namespace keel
