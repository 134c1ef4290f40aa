#include "kernels/local_device.h"

#include "base/error.h"
#include "base/text.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/gemm/peak.h"
#include "kernels/cuda/back_end.h"
#include "kernels/cuda/cuda_kernels.h"
#include "kernels/stride_fallback.h"
#include "kernels/traced_kernels.h"

namespace keel {
namespace {

/// `kernels: cuda` needs a GPU, or the explicit wish to emulate one.
void check_cuda_kernels_can_run(const RunFile& run, const std::optional<DeviceChoice>& choice) {
  if (run.config.kernels != KernelChoice::cuda || run.config.device == "cpu") return;
  if (!choice || choice->kind->type != at::kCUDA) {
    throw bad_input("{} is `cuda`, but the device is {}. Remove it, or set device=cpu to emulate them, slowly.",
                    run.cite("kernels"), choice ? choice->name : "the CPU");
  }
  if (!has_cuda_kernels())
    throw bad_input("{} is `cuda`, but this keel was built without them. Build it with `make cuda`.",
                    run.cite("kernels"));
}

std::optional<DeviceChoice> device_for_kernels(const RunFile& run) {
  std::optional<DeviceChoice> choice = require_device(run);
  check_cuda_kernels_can_run(run, choice);
  if (choice && run.config.kernels == KernelChoice::cpu) {
    throw bad_input("{} is `cpu`, but the device is {}. Remove it, or set device=cpu.", run.cite("kernels"),
                    choice->name);
  }
  return choice;
}

std::unique_ptr<Kernels> make_host_kernels(const RunConfig& config) {
  return config.kernels == KernelChoice::portable ? make_portable_kernels() : make_cpu_kernels();
}

}  // namespace

LocalDevice::LocalDevice(const RunFile& run, const Placement& placement, Reporter* reporter,
                         const std::function<void(const Accelerator&)>& opened)
    : PhysicalDevice(run, placement, device_for_kernels(run)),
      portable_(run.config.kernels == KernelChoice::portable ||
                (accelerator() != nullptr && !accelerator()->choice().kind->make_kernels)),
      emulates_cuda_(accelerator() == nullptr && run.config.kernels == KernelChoice::cuda),
      host_kernels_(make_host_kernels(run.config)) {
  if (accelerator() != nullptr && opened) opened(*accelerator());
  Reporter silent;
  Reporter& listener = reporter != nullptr ? *reporter : silent;
  const at::ScalarType dtype = dtype_of(run.config.train.precision);
  if (emulates_cuda_) {
    kernels_ = make_cuda_kernels(at::kCPU, dtype, listener);
  } else if (accelerator() == nullptr) {
    kernels_ = make_host_kernels(run.config);
  } else if (portable_) {
    kernels_ = make_portable_kernels(/*on_cpu=*/false);
  } else {
    const DeviceChoice& choice = accelerator()->choice();
    kernels_ = call_foreign(choice.culprit, [&] { return choice.kind->make_kernels(where(), dtype, listener); });
    if (!choice.kind->kernels_take_strides) kernels_ = with_stride_fallback(std::move(kernels_));
  }
  dropped_kernels_ = cuda::dropped_parts(*kernels_);
}

void LocalDevice::trace_to(TraceFile& trace) {
  trace_ = &trace;
  kernels_ = make_traced_kernels(std::move(kernels_), trace, *this);
  host_kernels_ = make_traced_kernels(std::move(host_kernels_), trace, *this);
}

double LocalDevice::measure_peak(Precision precision) const {
  if (where().is_cuda()) return nominal_peak(cuda_device_name(where().index()), dtype_of(precision));
  if (accelerator() != nullptr) return 0;
  const cpu::Storage factors = precision == Precision::bf16 ? cpu::Storage::bf16 : cpu::Storage::fp32;
  return cpu::measure_peak(threads(), factors, /*trials=*/10, /*steps=*/500'000);
}

std::string LocalDevice::description() const {
  return fmt::format("{}, {} kernels, {}", where().str(),
                     portable_        ? "portable"
                     : emulates_cuda_ ? "emulated CUDA"
                                      : "tuned",
                     counted(threads(), "thread"));
}

}  // namespace keel
