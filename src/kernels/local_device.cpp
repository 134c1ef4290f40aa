#include "kernels/local_device.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"

namespace keel {
namespace {

at::Device select_device(const RunFile& run, const Placement& placement) {
  const int count = count_accelerators(run);
  if (count == 0) return at::kCPU;
  // A launcher such as srun may show each rank its own device alone.
  const bool sees_own_only = count == 1 && environment_variable("SLURM_LOCALID");
  if (placement.local_ranks > count && !sees_own_only) {
    throw bad_input("this machine runs {} but shows {}. Start fewer ranks, or check CUDA_VISIBLE_DEVICES.",
                    counted(placement.local_ranks, "rank"), counted(count, "GPU"));
  }
  if (run.config.kernels == KernelChoice::cpu) {
    throw bad_input("{} is `cpu`, but the device is a GPU. Remove it, or set device=cpu.", run.cite("kernels"));
  }
  const int index = placement.slot.value_or(placement.local_rank % count);
  if (index >= count) {
    throw bad_input(
        "the hostfile gives rank {} slot {}, but its machine shows {}. Lower that host's slots, or check "
        "CUDA_VISIBLE_DEVICES.",
        placement.rank, index, counted(count, "GPU"));
  }
  const at::Device device(at::kCUDA, static_cast<c10::DeviceIndex>(index));
  c10::impl::getDeviceGuardImpl(at::kCUDA)->setDevice(device);
  return device;
}

std::optional<std::int64_t> limit_of(const MemoryConfig& memory) {
  return memory.limit ? std::optional(memory.limit->bytes) : std::nullopt;
}

int share_of_cores(const Placement& placement) {
  return std::max(1, available_cores() / (placement.has_own_cores ? 1 : placement.local_ranks));
}

std::unique_ptr<Kernels> make_kernels(bool portable, bool on_cpu) {
  return portable ? make_portable_kernels(on_cpu) : make_cpu_kernels();
}

}  // namespace

LocalDevice::LocalDevice(const RunFile& run, const Placement& placement)
    : where_(select_device(run, placement)),
      pool_(where_.is_cpu() ? limit_of(run.config.memory) : std::nullopt),
      threads_(static_cast<int>(run.config.threads.value_or(share_of_cores(placement)))),
      portable_(!where_.is_cpu() || run.config.kernels == KernelChoice::portable),
      kernels_(make_kernels(portable_, where_.is_cpu())),
      host_kernels_(make_kernels(run.config.kernels == KernelChoice::portable, /*on_cpu=*/true)),
      offload_dir_(run.config.memory.offload_dir) {
  at::set_num_threads(threads_);
}

Tensor LocalDevice::allocate(std::int64_t count, at::ScalarType dtype, Location location, Role /*role*/) const {
  if (location == Location::file) {
    if (!offload_file_) offload_file_.emplace(offload_dir_.value());
    return offload_file_->zeros(count, dtype);
  }
  const auto options = at::TensorOptions(location == Location::device ? where_ : at::kCPU).dtype(dtype);
  return at::empty({count}, options.pinned_memory(location == Location::staging && !where_.is_cpu()));
}

void LocalDevice::evict(const Tensor& tensor) const {
  if (offload_file_) offload_file_->evict(tensor);
}

void LocalDevice::reserve(std::int64_t bytes) const {
  if (where_.is_cpu()) return pool_.reserve(bytes);
  // LibTorch's allocator keeps what is freed, and cuts later tensors from it.
  allocate(bytes, at::kByte, Location::device, Role::buffers);
}

std::string LocalDevice::description() const {
  return fmt::format("{}, {} kernels, {}", where_.str(), portable_ ? "portable" : "tuned", counted(threads_, "thread"));
}

int count_accelerators(const RunFile& run) {
  const std::string& name = run.config.device;
  if (name == "cpu") return 0;
  if (name != "auto" && name != "cuda") {
    throw bad_input("{} must be auto, cpu or cuda, but is `{}`.", run.cite("device"), printable(name));
  }
  const bool built_in = c10::impl::hasDeviceGuardImpl(at::kCUDA);
  const int count = built_in ? static_cast<unsigned char>(c10::impl::getDeviceGuardImpl(at::kCUDA)->deviceCount()) : 0;
  if (count == 0 && name == "cuda") {
    throw bad_input("{} is cuda, but {}, or set device=cpu.", run.cite("device"),
                    built_in ? "no GPU is visible. Check the driver and CUDA_VISIBLE_DEVICES"
                             : "this keel was built for CPUs. Build it with `make cuda`");
  }
  return count;
}

AcceleratorMemory accelerator_memory(int index) {
  const auto [free, total] = c10::getDeviceAllocator(at::kCUDA)->getMemoryInfo(static_cast<c10::DeviceIndex>(index));
  return {static_cast<std::int64_t>(free), static_cast<std::int64_t>(total)};
}

}  // namespace keel
