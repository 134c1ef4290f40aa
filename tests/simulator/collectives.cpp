#include "collectives.h"

#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstring>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "base/text.h"
#include "comm/transport.h"
#include "machine.h"

namespace keel::simulator {
namespace {

using Tensors = std::vector<Tensor>;
using Work = c10::intrusive_ptr<c10d::Work>;

/// As NCCL's, its wait holds back the current stream. Only then do the results arrive. `deliver` returns when the
/// last rank's device started the call.
class OpenCall final : public c10d::Work {
 public:
  OpenCall(const Clock& done, std::function<Time()> deliver)
      : done_(done), deliver_(std::move(deliver)), delay_(std::exchange(Machine::get().faults.next_collective, {})) {}

  bool wait(std::chrono::milliseconds /*timeout*/) override {
    if (deliver_) done_.reached_at = std::max(done_.reached_at, std::exchange(deliver_, nullptr)());
    if (delay_.count() > 0)
      done_.reached_at = std::max(done_.reached_at, std::chrono::steady_clock::now()) + std::exchange(delay_, {});
    Machine::get().hold_back(Machine::current_stream(), done_);
    return true;
  }

 private:
  Clock done_;
  std::function<Time()> deliver_;
  std::chrono::nanoseconds delay_;
};

/// A group with a stream of its own, which starts each call behind the work that the current stream has been given.
class StoreBackend final : public c10d::Backend {
 public:
  StoreBackend(c10::intrusive_ptr<c10d::Store> store, int rank, int size)
      : Backend(rank, size), store_(std::move(store)), stream_(Machine::get().take_stream(/*is_high_priority=*/true)) {}
  StoreBackend(const StoreBackend&) = delete;
  StoreBackend& operator=(const StoreBackend&) = delete;
  /// NCCL's aborts its communicator, which may never return.
  ~StoreBackend() override {
    while (!is_shut_down_) ::pause();
  }

  void shutdown() override { is_shut_down_ = true; }

  Work allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& /*options*/) override {
    require_one_dtype(tensors);
    return among_all("all-reduce", tensors, tensors, [](const Tensors& terms) { return sum(terms); });
  }

  Work reduce_scatter_tensor_coalesced(Tensors& parts, Tensors& wholes,
                                       const c10d::ReduceScatterOptions& /*options*/) override {
    require_one_dtype(wholes);
    return among_all("reduce-scatter", wholes, parts,
                     [this](const Tensors& terms) { return sum(terms).view({size_, -1})[rank_]; });
  }

  Work allgather_into_tensor_coalesced(Tensors& wholes, Tensors& parts,
                                       const c10d::AllgatherOptions& /*options*/) override {
    return among_all("all-gather", parts, wholes, [this](const Tensors& terms) {
      Tensor whole = at::empty({size_, terms[0].numel()}, terms[0].options());
      for (int rank = 0; rank < size_; ++rank) whole[rank].copy_(terms[rank]);
      return whole;
    });
  }

  Work alltoall(Tensors& received, Tensors& sent, const c10d::AllToAllOptions& options) override {
    if (environment_variable("KEEL_SIMULATED_NO_ALLTOALL")) return Backend::alltoall(received, sent, options);
    TORCH_CHECK(std::ssize(sent) == size_ && std::ssize(received) == size_,
                "an all-to-all needs a tensor for each rank");
    const Clock done = start("all-to-all", sent, received);
    const auto key_of = [call = ++calls_](int from, int to) {
      return fmt::format("all-to-all {} from {} to {}", call, from, to);
    };
    Counts& counts = Machine::get().counts;
    ++counts.all_to_alls;
    std::int64_t bytes = 0;
    for (int rank = 0; rank < size_; ++rank) {
      post(key_of(rank_, rank), {sent[rank]}, done.reached_at);
      if (rank != rank_) bytes += static_cast<std::int64_t>(sent[rank].nbytes());
    }
    counts.all_to_all_bytes += bytes;
    return c10::make_intrusive<OpenCall>(done, [=, this, &counts, products = counts.products] {
      if (counts.products > products) counts.overlapped_all_to_all_bytes += bytes;
      Time latest;
      for (int rank = 0; rank < size_; ++rank) {
        const auto [given, sent_at] = collect(key_of(rank, rank_), {received[rank]}, /*readers=*/1);
        latest = std::max(latest, sent_at);
        if (received[rank].numel() > 0) seen_from_inside(received[rank]).view(-1).copy_(given[0]);
      }
      return latest;
    });
  }

  Work send(Tensors& tensors, int to, int /*tag*/) override {
    const Clock done = start("send", tensors, {});
    post(next_letter(rank_, to), tensors, done.reached_at);
    return c10::make_intrusive<OpenCall>(done, nullptr);
  }

  Work recv(Tensors& tensors, int from, int /*tag*/) override {
    return c10::make_intrusive<OpenCall>(start("receive", {}, tensors),
                                         [this, tensors, key = next_letter(from, rank_)] {
                                           const Message message = collect(key, tensors, /*readers=*/1);
                                           seen_from_inside(tensors.at(0)).view(-1).copy_(message.tensors.at(0));
                                           return message.sent_at;
                                         });
  }

 private:
  struct Message {
    Tensors tensors;  ///< Flat, on the CPU.
    Time sent_at;
  };

  /// The store takes at most 8 MiB in a request.
  static constexpr std::size_t longest_piece = 4 << 20;

  /// NCCL's and HCCL's groups ask this.
  static void require_one_dtype(const Tensors& tensors) {
    TORCH_CHECK(!tensors.empty(), "a reduction was given no tensors");
    for (const Tensor& tensor : tensors)
      TORCH_CHECK(tensor.dtype() == tensors[0].dtype(), "a reduction was given tensors of several types");
  }

  static Tensor sum(const Tensors& terms) {
    Tensor total = terms[0].to(terms[0].scalar_type() == at::kDouble ? at::kDouble : at::kFloat);
    for (std::size_t rank = 1; rank < terms.size(); ++rank) total.add_(terms[rank]);
    return total;
  }

  std::string next_letter(int from, int to) { return fmt::format("{} to {}: {}", from, to, ++letters_[{from, to}]); }

  Clock start(const std::string& name, const Tensors& inputs, const Tensors& outputs) const {
    for (const Tensors* tensors : {&inputs, &outputs}) {
      for (const Tensor& tensor : *tensors)
        TORCH_CHECK(tensor.is_privateuseone() && tensor.is_contiguous(), name, " needs contiguous device tensors");
    }
    Machine& machine = Machine::get();
    const std::lock_guard lock(machine.mutex);
    ++machine.counts.collectives;
    machine.hold_back(stream_, machine.mark(Machine::current_stream()));
    const int caller = std::exchange(Machine::current_stream(), stream_);
    const auto restore = c10::make_scope_exit([caller] { Machine::current_stream() = caller; });
    machine.begin(name);
    for (const Tensor& tensor : inputs) machine.use(tensor, /*writes=*/false);
    for (const Tensor& tensor : outputs) machine.use(tensor, /*writes=*/true);
    return machine.mark(stream_);
  }

  /// Each output is made of the ranks' inputs at its place.
  Work among_all(const std::string& name, const Tensors& inputs, const Tensors& outputs,
                 const std::function<Tensor(const Tensors&)>& combine) {
    const Clock done = start(name, inputs, outputs);
    const auto key_of = [name, call = ++calls_](int rank) { return fmt::format("{} {} from {}", name, call, rank); };
    post(key_of(rank_), inputs, done.reached_at);
    return c10::make_intrusive<OpenCall>(done, [=, this] {
      std::vector<Tensors> terms(inputs.size());
      Time latest;
      for (int rank = 0; rank < size_; ++rank) {
        const auto [given, sent_at] = collect(key_of(rank), inputs, size_);
        latest = std::max(latest, sent_at);
        for (std::size_t i = 0; i < given.size(); ++i) terms[i].push_back(given[i]);
      }
      for (std::size_t i = 0; i < terms.size(); ++i) {
        if (outputs[i].numel() > 0) seen_from_inside(outputs[i]).view(-1).copy_(combine(terms[i]).view(-1));
      }
      return latest;
    });
  }

  void post(const std::string& key, const Tensors& tensors, Time sent_at) const {
    std::vector<std::uint8_t> bytes(sizeof sent_at);
    std::memcpy(bytes.data(), &sent_at, sizeof sent_at);
    for (const Tensor& tensor : tensors) {
      const auto* first = static_cast<const std::uint8_t*>(seen_from_inside(tensor).data_ptr());
      bytes.insert(bytes.end(), first, first + tensor.nbytes());
    }
    for (std::size_t at = 0; at < bytes.size(); at += longest_piece) {
      store_->set(fmt::format("{} at {}", key, at),
                  std::vector(bytes.data() + at, bytes.data() + std::min(bytes.size(), at + longest_piece)));
    }
  }

  /// The last reader removes the message.
  Message collect(const std::string& key, const Tensors& like, int readers) const {
    std::size_t size = sizeof(Time);
    for (const Tensor& tensor : like) size += tensor.nbytes();
    std::vector<std::uint8_t> bytes;
    for (std::size_t at = 0; at < size; at += longest_piece) {
      const std::string place = fmt::format("{} at {}", key, at);
      const std::vector<std::uint8_t> piece = store_->get(place);
      bytes.insert(bytes.end(), piece.begin(), piece.end());
      if (readers == 1 || store_->add(place + " read", 1) == readers) store_->deleteKey(place);
    }
    TORCH_CHECK(bytes.size() == size, "the ranks disagree on the size of ", key);
    Message message;
    auto& [tensors, sent_at] = message;
    std::memcpy(&sent_at, bytes.data(), sizeof sent_at);
    const std::uint8_t* next = bytes.data() + sizeof sent_at;
    for (const Tensor& tensor : like) {
      tensors.push_back(at::empty({tensor.numel()}, tensor.scalar_type()));
      std::copy_n(next, tensor.nbytes(), static_cast<std::uint8_t*>(tensors.back().data_ptr()));
      next += tensor.nbytes();
    }
    return message;
  }

  c10::intrusive_ptr<c10d::Store> store_;
  int stream_;
  bool is_shut_down_ = false;
  std::int64_t calls_ = 0;
  std::map<std::pair<int, int>, std::int64_t> letters_;  // by sender and receiver
};

}  // namespace

std::unique_ptr<Transport> connect_ranks(const Placement& placement, at::Device /*device*/) {
  return connect_c10d(placement, [](const c10::intrusive_ptr<c10d::Store>& store, int rank,
                                    const std::vector<int>& members) {
    Machine::get().counts.group_bytes += std::stoll(environment_variable("KEEL_SIMULATED_GROUP_BYTES").value_or("0"));
    return c10::make_intrusive<StoreBackend>(store, rank, static_cast<int>(members.size()));
  });
}

}  // namespace keel::simulator
