#include "comm/c10d/transport.h"

#include <array>
#include <map>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <tuple>

#include "base/text.h"
#include "comm/address.h"
#include "comm/c10d/store_group.h"
#include "comm/listener.h"
#include "comm/world.h"

namespace keel {
namespace {

using Backend = c10::intrusive_ptr<c10d::Backend>;
using Store = c10::intrusive_ptr<c10d::Store>;
using Work = c10::intrusive_ptr<c10d::Work>;

/// Machines that are started by hand may be this far apart.
constexpr std::chrono::minutes time_to_meet{30};

class C10dGroup final : public Group {
 public:
  explicit C10dGroup(Backend backend) : Group(backend->getRank(), backend->getSize()), backend_(std::move(backend)) {}

  Pending all_reduce(const std::vector<Tensor>& tensors) override {
    // A back end takes no empty list, and sums one type in a call.
    std::map<at::ScalarType, std::vector<Tensor>> by_type;
    for (const Tensor& tensor : tensors) by_type[tensor.scalar_type()].push_back(tensor);
    std::vector<Work> works;
    works.reserve(by_type.size());
    for (auto& [type, sums] : by_type) works.push_back(backend_->allreduce_coalesced(sums));
    return pending(std::move(works), tensors);
  }

  Pending all_gather(const std::vector<WholeAndPart>& tensors) override {
    if (tensors.empty()) return {};
    auto [wholes, parts] = separate(tensors);
    return pending({backend_->allgather_into_tensor_coalesced(wholes, parts)}, tensors);
  }

  Pending reduce_scatter(const std::vector<WholeAndPart>& tensors) override {
    if (tensors.empty()) return {};
    auto [wholes, parts] = separate(tensors);
    return pending({backend_->reduce_scatter_tensor_coalesced(parts, wholes)}, tensors);
  }

  Pending send(const std::vector<Tensor>& tensors, int to) override {
    return transfer(&c10d::Backend::send, tensors, to);
  }

  Pending receive(const std::vector<Tensor>& tensors, int from) override {
    return transfer(&c10d::Backend::recv, tensors, from);
  }

 private:
  static std::array<std::vector<Tensor>, 2> separate(const std::vector<WholeAndPart>& tensors) {
    std::array<std::vector<Tensor>, 2> lists;
    for (const auto& [whole, part] : tensors) {
      lists[0].push_back(whole.view(-1));
      lists[1].push_back(part.view(-1));
    }
    return lists;
  }

  Pending transfer(decltype(&c10d::Backend::send) start, const std::vector<Tensor>& tensors, int peer) {
    std::vector<Work> works;
    for (const Tensor& tensor : tensors) {
      std::vector<Tensor> one{tensor};
      works.push_back((backend_.get()->*start)(one, peer, /*tag=*/0));
    }
    return pending(std::move(works), tensors);
  }

  /// On an accelerator, waiting holds back the current stream and not the host.
  template <typename Tensors>
  static Pending pending(std::vector<Work> works, const Tensors& kept_alive) {
    return Pending([works = std::move(works), kept_alive] {
      for (const Work& work : works) work->wait();
    });
  }

  Backend backend_;
};

/// Rank 0 listens at a free port, and MPI tells the others of it.
MeetingPoint announce(const Placement& placement, std::optional<Listener>& listener) {
  World hosts(placement, at::kCPU);
  const Gather gather = [&hosts](const std::string& text) { return hosts.gather_text(text); };
  const std::string address = address_in_run(placement, gather, hosts.is_first());
  const int port = hosts.is_first() ? listener.emplace(address).port() : 0;
  const std::vector<std::string> words = split(gather(fmt::format("{} {}", address, port)).front(), ' ');
  hosts.shut_down();
  return {.host = words.front(), .port = parse_count(words.back()).value()};
}

Store open_store(const Placement& placement) {
  // The store has no authentication, so it is reachable from no further than it must be.
  std::optional<Listener> listener;
  MeetingPoint point = placement.meeting_point ? *placement.meeting_point : announce(placement, listener);
  if (placement.meeting_point && !point.is_served) {
    if (placement.is_on_one_machine()) {
      point.host = loopback_address;
    } else if (placement.rank == 0 || is_this_machine(point.host)) {
      point.host = own_address_called(point.host);
    }
    if (placement.rank == 0) listener.emplace(point.host, point.port);
  }

  c10d::TCPStoreOptions options;
  options.port = static_cast<std::uint16_t>(point.port);
  options.isServer = listener.has_value();
  options.waitWorkers = false;
  options.timeout = time_to_meet;
  if (listener) options.masterListenFd = listener->release();
  try {
    return c10::make_intrusive<c10d::PrefixStore>("keel/" + point.attempt,
                                                  c10::make_intrusive<c10d::TCPStore>(point.host, options));
  } catch (const c10::DistError&) {
    throw Error(
        ExitStatus::rank_lost,
        fmt::format(
            "cannot reach rank 0 at {}:{}. Check that it runs, and that the address and port are right and open.",
            point.host, point.port));
  }
}

class C10dTransport final : public Transport {
 public:
  C10dTransport(const Placement& placement, BackendFactory make_backend)
      : placement_(placement), store_(open_store(placement)), make_backend_(std::move(make_backend)) {}

  ~C10dTransport() override {
    // A rank 0 that fails keeps its store until it has told the others why, or they would report only its loss.
    if (std::uncaught_exceptions() > 0) std::ignore = store_.release();
  }

  int rank() const override { return placement_.rank; }
  int size() const override { return placement_.ranks; }

  std::unique_ptr<Group> make_group(const std::string& name, const std::vector<int>& ranks) override {
    // Groups are evenly spaced runs of ranks, so their first, second and last tell them apart.
    const std::string key = fmt::format("{}/{},{},{}", name, ranks[0], ranks[1], ranks.back());
    const auto rank_in_group = static_cast<int>(std::ranges::find(ranks, rank()) - ranks.begin());
    backends_.push_back(make_backend_(c10::make_intrusive<c10d::PrefixStore>(key, store_), rank_in_group, ranks));
    return std::make_unique<C10dGroup>(backends_.back());
  }

  std::unique_ptr<Group> make_host_group() override {
    // A connection of its own, as a wait would keep the back ends' threads from theirs.
    return make_store_group(c10::make_intrusive<c10d::PrefixStore>("hosts", store_->clone()), rank(), size());
  }

  void shut_down() override {
    // NCCL's shutdown waits for the group's members, so all ranks go in one order.
    for (; !backends_.empty(); backends_.pop_back()) backends_.back()->shutdown();
    // The store lives in rank 0, which therefore leaves last.
    const auto farewell = [](int rank) { return fmt::format("left/{}", rank); };
    store_->set(farewell(rank()), std::vector<std::uint8_t>{1});
    for (int other = 1; rank() == 0 && other < size(); ++other) store_->wait({farewell(other)});
  }

 private:
  Placement placement_;
  Store store_;
  BackendFactory make_backend_;
  std::vector<Backend> backends_;
};

}  // namespace

std::unique_ptr<Transport> connect_c10d(const Placement& placement, BackendFactory make_backend) {
  return std::make_unique<C10dTransport>(placement, std::move(make_backend));
}

}  // namespace keel
