// The device `ascend`: Huawei's NPUs through torch_npu, which gives LibTorch their operators, streams and allocators.
#ifdef KEEL_WITH_ASCEND
#include <ATen/ops/full.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <torch_npu/csrc/core/npu/NPUCachingAllocator.h>
#include <torch_npu/csrc/core/npu/NPUFunctions.h>
#include <torch_npu/csrc/libs/init_npu.h>

#include <cmath>
#include <cstdlib>
#include <torch_npu/csrc/distributed/ProcessGroupHCCL.hpp>

#include "keel/device.h"

namespace keel {
namespace {

namespace caching = c10_npu::NPUCachingAllocator;

/// Before torch_npu 2.13 its allocator is no c10::DeviceAllocator. This shows it as one.
class AllocatorWithFigures final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override { return inner_.allocate(bytes); }
  c10::DeleterFnPtr raw_deleter() const override { return inner_.raw_deleter(); }
  void copy_data(void* to, const void* from, std::size_t count) const override { inner_.copy_data(to, from, count); }

  bool initialized() override { return caching::get()->initialized(); }
  void emptyCache(c10::MempoolId_t /*pool*/) override { caching::emptyCache(/*check_error=*/true); }
  void recordStream(const c10::DataPtr& data, c10::Stream stream) override {
    caching::recordStream(data, c10_npu::NPUStream(stream));
  }
  void resetAccumulatedStats(c10::DeviceIndex npu) override { caching::resetAccumulatedStats(npu); }
  void resetPeakStats(c10::DeviceIndex npu) override { caching::resetPeakStats(npu); }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex npu) override {
    constexpr auto all = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    const auto bytes = caching::getDeviceStats(npu).requested_bytes[all];
    c10::CachingDeviceAllocator::DeviceStats figures;
    figures.requested_bytes[all].current = bytes.current;
    figures.requested_bytes[all].peak = bytes.peak;
    return figures;
  }

  /// Of the current NPU, which is the only one that a rank uses.
  std::pair<std::size_t, std::size_t> getMemoryInfo(c10::DeviceIndex /*npu*/) override {
    std::pair<std::size_t, std::size_t> free_and_total;
    if (const aclError error = aclrtGetMemInfo(ACL_HBM_MEM, &free_and_total.first, &free_and_total.second))
      throw failure("CANN gave error {} when asked for the NPU's memory. Check the driver.", error);
    return free_and_total;
  }

 private:
  c10::Allocator& inner_ = *caching::get();
};

void open_npu(at::Device npu) {
  // Otherwise the order of HCCL's sums may change from run to run.
  ::setenv("HCCL_DETERMINISTIC", "true", /*overwrite=*/0);
  // HCCL connects at a group's first use, and a stage may wait long for another. The watchdog notices a stalled rank.
  ::setenv("HCCL_CONNECT_TIMEOUT", "7200", /*overwrite=*/0);
  ::setenv("HCCL_EXEC_TIMEOUT", "0", /*overwrite=*/0);
  torch_npu::init_npu(npu);
  if (dynamic_cast<c10::DeviceAllocator*>(c10::GetAllocator(npu.type())) == nullptr)
    c10::SetAllocator(npu.type(), new AllocatorWithFigures);
  // The first generation, and any in saturation mode, gives the largest finite number for an overflow.
  const Tensor overflowed = at::full({1}, 6e4, at::TensorOptions(npu).dtype(at::kHalf)).mul(2);
  if (!std::isinf(overflowed.cpu().item<float>())) {
    throw bad_input(
        "this NPU saturates where it should overflow, which would hide bad numbers from keel's guards. Use an Ascend "
        "910B or later, with INF_NAN_MODE_FORCE_DISABLE unset.");
  }
}

std::unique_ptr<Transport> connect_hccl(const Placement& placement, at::Device /*npu*/) {
  return connect_c10d(placement, [groups = 0](const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                              const std::vector<int>& members) mutable {
    const auto options = c10d_npu::ProcessGroupHCCL::Options::create(/*_is_high_priority_stream=*/true);
    // torch_npu takes the group that lists no ranks for the world, from which HCCL derives the others.
    if (groups > 0) options->global_ranks_in_group.assign(members.begin(), members.end());
    // HCCL's communicator takes this name, on which the members must agree. So rank 0 of the group chooses it.
    const std::string name = fmt::format("keel_{}_{}", members.front(), groups++);
    if (rank == 0) store->set("name", name);
    options->group_id = store->get_to_str("name");
    return c10::make_intrusive<c10d_npu::ProcessGroupHCCL>(store, rank, static_cast<int>(members.size()), options);
  });
}

}  // namespace
}  // namespace keel

KEEL_PLUGIN(registry, options) {
  registry.add("ascend", keel::DeviceKind{.noun = "NPU",
                                          .visibility_variable = "ASCEND_RT_VISIBLE_DEVICES",
                                          .variable_prefixes = {"ASCEND_", "HCCL_", "INF_NAN_", "TASK_QUEUE_"},
                                          .has_fp64 = false,
                                          .count = [] { return static_cast<int>(c10_npu::device_count()); },
                                          .open = keel::open_npu,
                                          .close = torch_npu::finalize_npu,
                                          .connect = keel::connect_hccl,
                                          // open_npu() refuses the first generation, which has none.
                                          .has_bf16 = [] { return true; }});
}
#endif
