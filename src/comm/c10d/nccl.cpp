#include "base/error.h"
#include "comm/transport.h"

#ifdef USE_C10D_NCCL
#include <ATen/ops/zeros.h>

#include <cstdlib>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "comm/group_kinds.h"

namespace keel {
namespace {

void set_nccl_defaults(const Placement& placement) {
  const auto suggest = [](const char* name, const char* value) { ::setenv(name, value, /*overwrite=*/0); };
  // NCCL's own sockets would otherwise listen on a network interface.
  if (placement.is_on_one_machine()) suggest("NCCL_SOCKET_IFNAME", "lo");
  // Otherwise each algorithm takes its buffers at its first use, after the plan was checked against the free memory.
  suggest("NCCL_RUNTIME_CONNECT", "0");
  // Several communicators are busy at once, and may deadlock unless their kernels start in the host's order.
  suggest("NCCL_LAUNCH_ORDER_IMPLICIT", "1");
  // Otherwise every rank asks the store each second whether another has timed out.
  suggest("TORCH_NCCL_DUMP_ON_TIMEOUT", "0");
  // keel's watchdog ends a run, with the rank and the cause. c10d's would abort the process first; torchrun turns it
  // on.
  ::setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "0", /*overwrite=*/1);
  suggest("TORCH_NCCL_RETHROW_CUDA_ERRORS", "0");
  suggest("TORCH_NCCL_ENABLE_MONITORING", "0");
  // It warns that sends within a group are serialised, which is what keel's groups of two ranks are for.
  suggest("TORCH_NCCL_SHOW_EAGER_INIT_P2P_SERIALIZATION_WARNING", "false");
}

void send_to_every_member(Group& group, const Tensor& row) {
  RowExchange exchange{row, std::vector<Range>(group.size(), {0, 1}), at::zeros({group.size()}, row.options())};
  for (int member = 0; member < group.size(); ++member) exchange.received.push_back({member, member + 1});
  group.all_to_all(exchange).wait();
}

/// A group that it returns is connected, and holds all the memory that it will take.
class NcclTransport final : public Transport {
 public:
  NcclTransport(const Placement& placement, at::Device device)
      : device_(device), c10d_(connect_c10d(placement, std::bind_front(&NcclTransport::make_backend, this))) {}

  int rank() const override { return c10d_->rank(); }
  int size() const override { return c10d_->size(); }

  std::unique_ptr<Group> make_group(const std::string& name, const std::vector<int>& ranks) override {
    name_in_making_ = name;
    std::unique_ptr<Group> group = c10d_->make_group(name, ranks);
    // Sends connect at their first use whatever NCCL is told, and its kernels load at theirs.
    const Tensor probe = at::zeros({1}, at::TensorOptions(device_));
    if (is_pipeline_link(name)) {
      (group->rank() == 0 ? group->send({probe}, 1) : group->receive({probe}, 0)).wait();
    } else {
      group->all_reduce({probe}).wait();
    }
    if (name == expert_group) send_to_every_member(*group, probe);
    probe.cpu();
    return group;
  }

  std::unique_ptr<Group> make_host_group() override { return c10d_->make_host_group(); }

  void shut_down() override {
    world_ = nullptr;
    c10d_->shut_down();
  }

 private:
  c10::intrusive_ptr<c10d::Backend> make_backend(const c10::intrusive_ptr<c10d::Store>& store, int rank_in_group,
                                                 const std::vector<int>& members) {
    const auto options = c10d::ProcessGroupNCCL::Options::create(/*is_high_priority_stream=*/true);
    // The watchdog judges waits, which c10d's 10 minutes would cut short.
    options->timeout = std::chrono::hours(48);
    options->global_ranks_in_group.assign(members.begin(), members.end());
    options->group_name = std::to_string(groups_++);
    if (is_pipeline_link(name_in_making_)) options->config.maxCTAs = channels_of_pipeline_link;
    if (name_in_making_ == expert_group) options->config.maxCTAs = channels_of_expert_group;
    // Splitting is a call of all ranks. A pair may be made by its members alone, and starts quickly anyway.
    if (world_ != nullptr && members.size() > 2) {
      options->split_from = c10::intrusive_ptr<c10d::ProcessGroupNCCL>::reclaim_copy(world_);
      options->split_color = members.front();
    }
    const auto backend =
        c10::make_intrusive<c10d::ProcessGroupNCCL>(store, rank_in_group, static_cast<int>(members.size()), options);
    // Now, while all ranks create their groups in one order, and not at the group's first use.
    backend->eagerConnectSingleDevice(device_);
    if (world_ == nullptr) world_ = backend.get();
    return backend;
  }

  at::Device device_;
  int groups_ = 0;
  std::string name_in_making_;
  c10d::ProcessGroupNCCL* world_ = nullptr;  // The first group, which c10d_ owns.
  std::unique_ptr<Transport> c10d_;
};

}  // namespace

std::unique_ptr<Transport> connect_nccl(const Placement& placement, at::Device device) {
  set_nccl_defaults(placement);
  return std::make_unique<NcclTransport>(placement, device);
}

}  // namespace keel
#else
namespace keel {

std::unique_ptr<Transport> connect_nccl(const Placement& /*placement*/, at::Device /*device*/) {
  throw bad_input("this keel was built without NCCL, which several GPU ranks need. Build it with `make cuda`.");
}

}  // namespace keel
#endif
