// The device `ascend`: Huawei's NPUs through torch_npu, which gives LibTorch their operators, streams and allocators.
#ifdef KEEL_WITH_ASCEND
#include <ATen/ops/full.h>
#include <torch_npu/csrc/core/npu/NPUFunctions.h>
#include <torch_npu/csrc/libs/init_npu.h>

#include <cmath>
#include <cstdlib>
#include <torch_npu/csrc/distributed/ProcessGroupHCCL.hpp>

#include "keel/device.h"

namespace keel {
namespace {

void open_npu(at::Device npu) {
  // Otherwise the order of HCCL's sums may change from run to run.
  ::setenv("HCCL_DETERMINISTIC", "true", /*overwrite=*/0);
  torch_npu::init_npu(npu);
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
    // keel's watchdog names a stalled rank long before this.
    options->timeout = std::chrono::hours(48);
    options->global_ranks_in_group.assign(members.begin(), members.end());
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
                                          .connect = keel::connect_hccl});
}
#endif
