#include "comm/c10d/backend_group.h"

#include <array>
#include <map>
#include <torch/csrc/distributed/c10d/Backend.hpp>

namespace keel {
namespace {

using Backend = c10::intrusive_ptr<c10d::Backend>;
using Work = c10::intrusive_ptr<c10d::Work>;

class BackendGroup final : public Group {
 public:
  explicit BackendGroup(Backend backend)
      : Group(backend->getRank(), backend->getSize()), backend_(std::move(backend)) {}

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
    // Packed weights are bytes, and a back end need not take several types in one call.
    std::map<at::ScalarType, std::vector<WholeAndPart>> by_type;
    for (const WholeAndPart& tensor : tensors) by_type[tensor.whole.scalar_type()].push_back(tensor);
    std::vector<Work> works;
    works.reserve(by_type.size());
    for (const auto& [type, alike] : by_type) {
      auto [wholes, parts] = separate(alike);
      works.push_back(backend_->allgather_into_tensor_coalesced(wholes, parts));
    }
    return pending(std::move(works), tensors);
  }

  Pending reduce_scatter(const std::vector<WholeAndPart>& tensors) override {
    if (tensors.empty()) return {};
    auto [wholes, parts] = separate(tensors);
    return pending({backend_->reduce_scatter_tensor_coalesced(parts, wholes)}, tensors);
  }

  Pending all_to_all(const RowExchange& exchange) override {
    if (!has_all_to_all_) return Group::all_to_all(exchange);
    std::vector<Tensor> sent(size());
    std::vector<Tensor> received(size());
    for (int member = 0; member < size(); ++member) {
      sent[member] = exchange.sent_to(member);
      received[member] = exchange.received_from(member);
    }
    try {
      return pending({backend_->alltoall(received, sent)}, exchange);
    } catch (const c10::Error& error) {
      // c10d has no other way to ask whether a back end has a collective. Its refusal names the back end, and fails
      // on one that has no name.
      const auto says = [&](const char* words) { return error.msg().find(words) != std::string::npos; };
      if (!says("does not support alltoall") && !says("getBackendName is not implemented")) throw;
    }
    has_all_to_all_ = false;
    return Group::all_to_all(exchange);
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
  bool has_all_to_all_ = true;
};

}  // namespace

std::unique_ptr<Group> make_backend_group(Backend backend) {
  return std::make_unique<BackendGroup>(std::move(backend));
}

}  // namespace keel
