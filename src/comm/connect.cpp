#include "comm/connect.h"

#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "comm/confer.h"
#include "comm/local/shared_memory.h"
#include "comm/signature.h"

namespace keel {
namespace {

/// Ends the wait that begins in its lifetime, however that is left.
class Waiting {
 public:
  explicit Waiting(watch::Activity& activity) : activity_(activity) {}
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting() { activity_.stop_waiting(); }

 private:
  watch::Activity& activity_;
};

class WatchedGroup final : public Group {
 public:
  WatchedGroup(std::unique_ptr<Group> group, std::string name, bool of_hosts, watch::Activity& activity)
      : Group(group->rank(), group->size()),
        group_(std::move(group)),
        activity_(activity),
        ledger_(activity.open_ledger(std::move(name), size(), of_hosts)) {}

  Pending all_reduce(const std::vector<Tensor>& tensors) override {
    return watched({"all-reduce", tensors}, [&](auto&) { return group_->all_reduce(tensors); });
  }
  Pending all_gather(const std::vector<WholeAndPart>& tensors) override {
    return watched({"all-gather", tensors}, [&](auto&) { return group_->all_gather(tensors); });
  }
  Pending reduce_scatter(const std::vector<WholeAndPart>& tensors) override {
    return watched({"reduce-scatter", tensors}, [&](auto&) { return group_->reduce_scatter(tensors); });
  }
  Pending all_to_all(const RowExchange& exchange) override {
    return watched(Signature(exchange), [&](auto&) { return group_->all_to_all(exchange); });
  }
  Pending send(const std::vector<Tensor>& tensors, int to) override {
    return watched({transfer_kind, tensors}, [&](auto&) { return group_->send(tensors, to); });
  }
  Pending receive(const std::vector<Tensor>& tensors, int from) override {
    return watched({transfer_kind, tensors}, [&](auto&) { return group_->receive(tensors, from); });
  }
  Pending confer(std::string& text, const Decide& decide, int root) override {
    return watched({"agreement", std::vector<Tensor>()}, [&](const watch::GroupCall& call) {
      // While the root decides, it is at work.
      const auto at_work = std::make_shared<Decide>([this, call, decide](const std::vector<std::string>& texts) {
        activity_.stop_waiting();
        std::string decision = decide(texts);
        activity_.wait_for_call(call);
        return decision;
      });
      return group_->confer(text, *at_work, root).then(Pending([at_work] {}));
    });
  }

 private:
  template <typename Start>
  Pending watched(const Signature& signature, const Start& start) {
    const Waiting starting(activity_);
    const watch::GroupCall call = activity_.start_call(ledger_,
                                                       {.signature = static_cast<std::int64_t>(signature.digest),
                                                        .bytes = signature.bytes,
                                                        .kind = std::string(signature.kind)},
                                                       signature.kind == transfer_kind && size() > 2);
    return Pending([this, call, pending = std::make_shared<Pending>(start(call))] {
      const Waiting waiting(activity_);
      activity_.wait_for_call(call);
      pending->wait();
      activity_.finish_call(call);
    });
  }

  std::unique_ptr<Group> group_;
  watch::Activity& activity_;
  int ledger_;
};

/// Groups are evenly spaced runs of ranks: "tensor[4,5]", "shards[0,2..6]".
std::string name_group(const std::string& name, const std::vector<int>& ranks) {
  return fmt::format("{}[{},{}{}]", name, ranks[0], ranks[1],
                     ranks.size() > 2 ? fmt::format("..{}", ranks.back()) : "");
}

class WatchedTransport final : public Transport {
 public:
  WatchedTransport(std::unique_ptr<Transport> transport, watch::Activity& activity)
      : transport_(std::move(transport)), activity_(activity) {}

  int rank() const override { return transport_->rank(); }
  int size() const override { return transport_->size(); }

  std::unique_ptr<Group> make_group(const std::string& name, const std::vector<int>& ranks) override {
    const Waiting waiting(activity_);
    activity_.wait_for_connection();
    return std::make_unique<WatchedGroup>(transport_->make_group(name, ranks), name_group(name, ranks),
                                          /*of_hosts=*/false, activity_);
  }

  std::unique_ptr<Group> make_host_group() override {
    std::unique_ptr<Group> hosts = transport_->make_host_group();
    return hosts ? std::make_unique<WatchedGroup>(std::move(hosts), "hosts", /*of_hosts=*/true, activity_) : nullptr;
  }

  void shut_down() override {
    const Waiting waiting(activity_);
    activity_.wait_for_connection();
    transport_->shut_down();
  }

 private:
  std::unique_ptr<Transport> transport_;
  watch::Activity& activity_;
};

}  // namespace

std::unique_ptr<Transport> watch_transport(std::unique_ptr<Transport> transport, watch::Activity& activity) {
  return std::make_unique<WatchedTransport>(std::move(transport), activity);
}

std::unique_ptr<Transport> connect_hosts(const Placement& placement, watch::Activity* activity) {
  if (placement.ranks == 1) return nullptr;
  if (const std::optional<int> id = parse_count(environment_variable(local::meeting_place_variable).value_or("")))
    return connect_locally(placement, *id, activity);
#ifdef KEEL_WITH_MPI
  return connect_mpi(placement, activity);
#else
  throw bad_input(
      "this keel was built without MPI, which these ranks need to meet. Start them with `keel train -n`, or build it "
      "with "
      "KEEL_WITH_MPI=ON.");
#endif
}

bool shares_cores(const Placement& placement) {
  return !placement.has_own_cores && placement.local_ranks > available_cores();
}

}  // namespace keel
