#pragma once

#include <c10/core/Stream.h>

#include <optional>
#include <string>

#include "comm/visible_devices.h"
#include "config/run_file.h"
#include "device/device_kind.h"

namespace keel {

/// `cuda`.
void add_built_in_devices(Registry& registry);

/// A kind of accelerator in a run's registry, and how many of them this machine shows.
struct DeviceChoice {
  std::string name;
  const DeviceKind* kind = nullptr;
  std::string culprit;  ///< For call_foreign().
  int count = 0;

  VisibleDevices visible() const;
  bool has_bf16() const;
  /// Such as "no NPU is visible. Check the driver and ASCEND_RT_VISIBLE_DEVICES".
  std::string explain_absence() const;
};

/// The first kind that `device: auto` may take and that has devices, keel's own before any other.
std::optional<DeviceChoice> find_automatic_device(const Registry& registry);
/// What the run's `device` comes to: nothing for CPUs. A kind that it names may have no devices.
std::optional<DeviceChoice> find_device(const RunFile& run);
/// The same, but refuses a kind that has none.
std::optional<DeviceChoice> require_device(const RunFile& run);
VisibleDevices visible_devices(const RunFile& run);

struct AcceleratorMemory {
  std::int64_t free = 0;
  std::int64_t total = 0;
};

/// The bytes in a device's tensors.
struct TensorBytes {
  std::int64_t live = 0;
  std::int64_t peak = 0;
};

/// One device, open and current while this lives.
class Accelerator {
 public:
  /// Copies have streams of their own, so that they run beside the computation and each other.
  enum class Lane { upload, download, saving };

  Accelerator(DeviceChoice choice, int index);
  Accelerator(const Accelerator&) = delete;
  Accelerator& operator=(const Accelerator&) = delete;
  ~Accelerator();

  const DeviceChoice& choice() const { return choice_; }
  at::Device where() const { return where_; }
  AcceleratorMemory memory() const;
  TensorBytes tensor_bytes() const;
  void forget_peak() const;

  /// Calls `work` with the lane's stream current, behind what the computation has been given so far. The wait for an
  /// upload holds back the computation, and that for a download the host.
  Pending start(Lane lane, const std::function<void()>& work) const;
  /// Calls `work` with the lane's stream current and nothing before it, and waits for it.
  void run(Lane lane, const std::function<void()>& work) const;
  void synchronize() const;
  /// The computation's, then the lanes'.
  std::vector<c10::Stream> streams() const;

 private:
  c10::Stream stream(Lane lane) const { return streams_.at(static_cast<std::size_t>(lane)); }

  DeviceChoice choice_;
  at::Device where_;
  std::vector<c10::Stream> streams_;  // by lane
};

}  // namespace keel
