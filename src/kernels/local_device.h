#pragma once

#include <memory>
#include <string>

#include "device/physical_device.h"
#include "kernels/cuda/parts.h"
#include "kernels/kernels.h"

namespace keel {

class TraceFile;

/// This machine's cores, or one of its accelerators, with the kernels that the run chose.
class LocalDevice final : public PhysicalDevice {
 public:
  /// Follows the run's `device`, `kernels`, `threads` and `memory`. `reporter` hears of kernels that are dropped.
  /// `opened` gets an accelerator before any work does.
  LocalDevice(const RunFile& run, const Placement& placement, Reporter* reporter = nullptr,
              const std::function<void(const Accelerator&)>& opened = nullptr);

  const Kernels& kernels() const override { return *kernels_; }
  const Kernels& host_kernels() const override { return *host_kernels_; }

  /// From now on the kernels are recorded in `trace`, which must outlive this. Call it before kernels().
  void trace_to(TraceFile& trace);
  /// Null unless the run is profiled.
  TraceFile* trace() const { return trace_; }
  /// The most operations a second in products of that precision, from 10 ms of them on a CPU. For a GPU it is NVIDIA's
  /// figure, and 0 where none is known.
  double measure_peak(Precision precision) const;
  /// Those that failed their check at start-up, which a plan must do without.
  const cuda::Parts& dropped_kernels() const { return dropped_kernels_; }
  std::string description() const;

 private:
  TraceFile* trace_ = nullptr;
  bool portable_;
  bool emulates_cuda_;
  std::unique_ptr<Kernels> kernels_;
  cuda::Parts dropped_kernels_;
  std::unique_ptr<Kernels> host_kernels_;
};

}  // namespace keel
