#include "device/physical_device.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>

#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "comm/connect.h"

namespace keel {
namespace {

std::unique_ptr<Accelerator> open_accelerator(const Placement& placement, std::optional<DeviceChoice> choice) {
  if (!choice) return nullptr;
  const auto [count, noun, visibility, prefixes] = choice->visible();
  // A launcher such as srun may show each rank its own device alone.
  const bool sees_own_only = count == 1 && environment_variable("SLURM_LOCALID");
  if (placement.local_ranks > count && !sees_own_only) {
    throw bad_input("this machine runs {} but shows {}. Start fewer ranks, or check {}.",
                    counted(placement.local_ranks, "rank"), counted(count, noun), visibility);
  }
  if (placement.ranks > 1 && !choice->kind->connect) {
    throw bad_input("{} has no collectives, which {} need. Start one rank.", choice->culprit,
                    counted(placement.ranks, "rank"));
  }
  const int index = placement.slot.value_or(placement.local_rank % count);
  if (index >= count) {
    throw bad_input(
        "the hostfile gives rank {} slot {}, but its machine shows {}. Lower that host's slots, or check {}.",
        placement.rank, index, counted(count, noun), visibility);
  }
  return std::make_unique<Accelerator>(std::move(*choice), index);
}

std::optional<std::int64_t> limit_of(const MemoryConfig& memory) {
  return memory.limit ? std::optional(memory.limit->bytes) : std::nullopt;
}

int share_of_cores(const Placement& placement) {
  return std::max(1, available_cores() / (placement.has_own_cores ? 1 : placement.local_ranks));
}

}  // namespace

PhysicalDevice::PhysicalDevice(const RunFile& run, const Placement& placement, std::optional<DeviceChoice> choice)
    : accelerator_(open_accelerator(placement, std::move(choice))),
      pool_(accelerator_ ? std::nullopt : limit_of(run.config.memory)),
      threads_(static_cast<int>(run.config.threads.value_or(share_of_cores(placement)))),
      offload_dir_(run.config.memory.offload_dir) {
  at::set_num_threads(threads_);
}

at::ScalarType PhysicalDevice::total_type() const {
  return accelerator_ && !accelerator_->choice().kind->has_fp64 ? at::kFloat : at::kDouble;
}

Tensor PhysicalDevice::allocate(std::int64_t count, at::ScalarType dtype, Location location, Role /*role*/) const {
  if (location == Location::file) {
    if (!offload_file_) offload_file_.emplace(offload_dir_.value());
    return offload_file_->zeros(count, dtype);
  }
  const auto options = at::TensorOptions(location == Location::device ? where() : at::kCPU).dtype(dtype);
  return at::empty({count}, options.pinned_memory(location == Location::staging && accelerator_));
}

void PhysicalDevice::evict(const Tensor& tensor) const {
  if (offload_file_) offload_file_->evict(tensor);
}

Pending PhysicalDevice::upload(const std::function<void()>& copies) const {
  return accelerator_ ? accelerator_->start(Accelerator::Lane::upload, copies) : Device::upload(copies);
}

Pending PhysicalDevice::download(const std::function<void()>& copies) const {
  return accelerator_ ? accelerator_->start(Accelerator::Lane::download, copies) : Device::download(copies);
}

void PhysicalDevice::synchronize() const {
  if (accelerator_) accelerator_->synchronize();
}

void PhysicalDevice::read_settled(const Tensor& to, const Tensor& from) const {
  if (!accelerator_) return Device::read_settled(to, from);
  accelerator_->run(Accelerator::Lane::saving, [&] { to.copy_(from, /*non_blocking=*/true); });
}

std::unique_ptr<Transport> PhysicalDevice::connect(const Placement& placement, watch::Activity& activity) const {
  if (placement.ranks == 1) return nullptr;
  if (!accelerator_) return watch_transport(connect_hosts(placement, &activity), activity);
  const DeviceChoice& choice = accelerator_->choice();
  return watch_transport(call_foreign(choice.culprit, [&] { return choice.kind->connect(placement, where()); }),
                         activity);
}

void PhysicalDevice::reserve(std::int64_t bytes) const {
  if (!accelerator_) return pool_.reserve(bytes);
  // LibTorch's allocator keeps what is freed, and cuts later tensors from it.
  allocate(bytes, at::kByte, Location::device, Role::buffers);
  accelerator_->forget_peak();
}

TensorBytes PhysicalDevice::tensor_bytes() const {
  return accelerator_ ? accelerator_->tensor_bytes() : TensorBytes{pool_.usage().live, pool_.usage().peak_live};
}

}  // namespace keel
