#include "base/error.h"
#include "comm/transport.h"

#ifdef USE_C10D_NCCL
#include <cstdlib>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "comm/c10d/transport.h"

namespace keel {

std::unique_ptr<Transport> connect_nccl(const Placement& placement, at::Device device) {
  // NCCL's own sockets would otherwise listen on a network interface.
  if (placement.is_on_one_machine()) ::setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/0);
  // It warns that sends within a group are serialised, which is what keel's groups of two ranks are for.
  ::setenv("TORCH_NCCL_SHOW_EAGER_INIT_P2P_SERIALIZATION_WARNING", "false", /*overwrite=*/0);
  return connect_c10d(placement, [device, groups = 0](const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                                      const std::vector<int>& members) mutable {
    const auto options = c10d::ProcessGroupNCCL::Options::create(/*is_high_priority_stream=*/true);
    // Ranks wait inside a collective while one downloads or tokenises, which c10d's 10 minutes would cut short.
    options->timeout = std::chrono::hours(48);
    options->global_ranks_in_group.assign(members.begin(), members.end());
    options->group_name = std::to_string(groups++);
    const auto backend =
        c10::make_intrusive<c10d::ProcessGroupNCCL>(store, rank, static_cast<int>(members.size()), options);
    // Now, while all ranks create their groups in one order, and not at the group's first use.
    backend->eagerConnectSingleDevice(device);
    return backend;
  });
}

}  // namespace keel
#else
namespace keel {

std::unique_ptr<Transport> connect_nccl(const Placement& /*placement*/, at::Device /*device*/) {
  throw bad_input("this keel was built without NCCL, which several GPU ranks need. Build it with `make cuda`.");
}

}  // namespace keel
#endif
