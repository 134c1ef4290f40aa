#include "comm/transport.h"

#include <fmt/format.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <tuple>

#include "comm/c10d/backend_group.h"
#include "comm/c10d/meeting.h"
#include "comm/c10d/store_group.h"

namespace keel {
namespace {

using Backend = c10::intrusive_ptr<c10d::Backend>;
using Store = c10::intrusive_ptr<c10d::Store>;

class C10dTransport final : public Transport {
 public:
  C10dTransport(const Placement& placement, BackendFactory make_backend)
      : placement_(placement), store_(open_store(placement)), make_backend_(std::move(make_backend)) {}

  ~C10dTransport() override {
    if (is_shut_down_) return;
    // This rank has failed, and both are left to the process's end. A back end's destructor aborts its communicator,
    // which can block. Rank 0 keeps its store until it has told the others why, or they would report only its loss.
    for (Backend& backend : backends_) std::ignore = backend.release();
    std::ignore = store_.release();
  }

  int rank() const override { return placement_.rank; }
  int size() const override { return placement_.ranks; }

  std::unique_ptr<Group> make_group(const std::string& name, const std::vector<int>& ranks) override {
    // Groups are evenly spaced runs of ranks, so their first, second and last tell them apart.
    const std::string key = fmt::format("{}/{},{},{}", name, ranks[0], ranks[1], ranks.back());
    const auto rank_in_group = static_cast<int>(std::ranges::find(ranks, rank()) - ranks.begin());
    backends_.push_back(make_backend_(c10::make_intrusive<c10d::PrefixStore>(key, store_), rank_in_group, ranks));
    return make_backend_group(backends_.back());
  }

  std::unique_ptr<Group> make_host_group() override {
    // A connection of its own, as a wait would keep the back ends' threads from theirs.
    return make_store_group(c10::make_intrusive<c10d::PrefixStore>("hosts", store_->clone()), rank(), size());
  }

  void shut_down() override {
    // NCCL's shutdown waits for the group's members, so all ranks go in one order.
    for (; !backends_.empty(); backends_.pop_back()) backends_.back()->shutdown();
    // The store lives in rank 0, which therefore leaves last.
    if (store_->add("leaving", 1) == size()) store_->set("all left", std::vector<std::uint8_t>{1});
    if (rank() == 0) store_->wait({"all left"});
    is_shut_down_ = true;
  }

 private:
  Placement placement_;
  Store store_;
  BackendFactory make_backend_;
  std::vector<Backend> backends_;
  bool is_shut_down_ = false;
};

}  // namespace

std::unique_ptr<Transport> connect_c10d(const Placement& placement, BackendFactory make_backend) {
  return std::make_unique<C10dTransport>(placement, std::move(make_backend));
}

}  // namespace keel
