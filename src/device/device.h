#pragma once

#include <functional>

#include "comm/group.h"
#include "config/run_config.h"

namespace keel {

class Kernels;

enum class Location {
  device,
  host,
  staging,  ///< Host memory that is often copied to and from the device.
  file,     ///< Host tensors whose memory is a file in `memory.offload_dir`. They start as zeros.
};

/// What memory is for, in a plan.
enum class Role { weights, gradients, optimizer, activations, buffers };

/// Where a rank computes, and with what: a real device, or one that only rehearses.
class Device {
 public:
  virtual ~Device() = default;

  virtual at::Device where() const = 0;
  virtual const Kernels& kernels() const = 0;
  /// For tensors in host memory, such as offloaded optimizer state.
  virtual const Kernels& host_kernels() const = 0;
  /// Of sums over a whole update: fp64, if the device has it.
  virtual at::ScalarType total_type() const { return at::kDouble; }

  /// A flat tensor.
  virtual Tensor allocate(std::int64_t count, at::ScalarType dtype, Location location, Role role) const = 0;
  /// Drops a contiguous tensor's pages from the process, if they are a file's. The values stay.
  virtual void evict(const Tensor& tensor) const = 0;
  /// The one way to read a result. It waits for the device, and a rehearsal gets zeros.
  virtual Tensor to_host(const Tensor& tensor) const = 0;
  /// The same for int64 counts that decide what work follows. A rehearsal gets `rehearsed`, which must take the most
  /// memory that any counts can.
  virtual std::vector<std::int64_t> read_counts(const Tensor& counts,
                                                const std::vector<std::int64_t>& /*rehearsed*/) const {
    const Tensor on_host = to_host(counts);
    return {on_host.data_ptr<std::int64_t>(), on_host.data_ptr<std::int64_t>() + on_host.numel()};
  }

  /// Whether copies to and from staging memory can run beside the computation. If not, the calls below copy at once.
  virtual bool copies_beside() const { return false; }
  /// Starts the non-blocking `copies` behind the work given so far. A collective that they start follows them, and
  /// they follow one that they wait for. They allocate nothing on the device, and the caller keeps their tensors until
  /// the wait, which holds back the computation but not the host.
  virtual Pending upload(const std::function<void()>& copies) const {
    copies();
    return {};
  }
  /// The same towards the host, which this wait does hold back.
  virtual Pending download(const std::function<void()>& copies) const {
    copies();
    return {};
  }
  /// Waits for the work given so far.
  virtual void synchronize() const {}
  /// Copies to staging memory what nothing has written since synchronize(). Any thread may call it.
  virtual void read_settled(const Tensor& to, const Tensor& from) const { to.copy_(from); }
};

inline at::ScalarType dtype_of(Precision precision) {
  return precision == Precision::bf16 ? at::kBFloat16 : precision == Precision::fp16 ? at::kHalf : at::kFloat;
}

}  // namespace keel
