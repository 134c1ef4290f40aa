#include "comm/messages/message_group.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "base/numbers.h"
#include "comm/signature.h"
#include "comm/transport.h"

namespace keel::messages {
namespace {

/// Sums in the order of two or more `terms`, one of which may be `out`.
template <typename Element, typename Sum>
void sum_in_order(const std::vector<const char*>& terms, char* out, std::int64_t bytes) {
  constexpr std::int64_t block = 1024;
  const std::int64_t count = bytes / static_cast<std::int64_t>(sizeof(Element));
  std::array<Sum, block> sums{};
  for (std::int64_t first = 0; first < count; first += block) {
    const std::int64_t size = std::min(block, count - first);
    const auto term = [&](std::size_t index) { return reinterpret_cast<const Element*>(terms[index]) + first; };
    std::copy_n(term(0), size, sums.begin());
    for (std::size_t index = 1; index + 1 < terms.size(); ++index) {
      const Element* values = term(index);
      for (std::int64_t i = 0; i < size; ++i) sums[i] += static_cast<Sum>(values[i]);
    }
    const Element* last = term(terms.size() - 1);
    Element* results = reinterpret_cast<Element*>(out) + first;
    for (std::int64_t i = 0; i < size; ++i) results[i] = static_cast<Element>(sums[i] + static_cast<Sum>(last[i]));
  }
}

auto* summer_for(at::ScalarType dtype) {
  switch (dtype) {
    case at::kFloat:
      return sum_in_order<float, float>;
    case at::kDouble:
      return sum_in_order<double, double>;
    case at::kBFloat16:
      return sum_in_order<at::BFloat16, float>;
    case at::kHalf:
      return sum_in_order<at::Half, float>;
    default:
      throw failure("CPU ranks cannot sum tensors of type {}", c10::toString(dtype));
  }
}

char* bytes_of(const Tensor& tensor) {
  TORCH_CHECK(tensor.is_cpu() && tensor.is_contiguous(), "messages carry only contiguous CPU tensors");
  return static_cast<char*>(tensor.data_ptr());
}

class MessageGroup final : public Group {
 public:
  MessageGroup(int rank, int size, Progress& progress, Lane& lane)
      : Group(rank, size), progress_(progress), lane_(lane) {}

  Pending all_reduce(const std::vector<Tensor>& tensors) override {
    begin_call({"all-reduce", tensors});
    std::vector<Round> rounds;
    for (const Tensor& tensor : tensors) {
      add_reduction(rounds, tensor, bytes_of(tensor) + piece(tensor, rank()).begin);
      add_gathering(rounds, tensor);
    }
    return submit(std::move(rounds), tensors);
  }

  Pending all_gather(const std::vector<WholeAndPart>& tensors) override {
    begin_call({"all-gather", tensors});
    std::vector<Round> rounds;
    for (const auto& [whole, part] : tensors) {
      const Range own = piece(whole, rank());
      char* place = bytes_of(whole) + own.begin;
      const char* source = bytes_of(part);
      if (source != place) rounds.push_back({.post = [=](auto&) { std::memcpy(place, source, own.size()); }});
      add_gathering(rounds, whole);
    }
    return submit(std::move(rounds), tensors);
  }

  Pending reduce_scatter(const std::vector<WholeAndPart>& tensors) override {
    begin_call({"reduce-scatter", tensors});
    std::vector<Round> rounds;
    for (const auto& [whole, part] : tensors) add_reduction(rounds, whole, bytes_of(part));
    return submit(std::move(rounds), tensors);
  }

  Pending all_to_all(const RowExchange& rows) override {
    begin_call(Signature(rows));
    const auto message = [](const Tensor& part, int peer) { return messages_of({part}, peer).front(); };
    const Message own = message(rows.sent_to(rank()), rank());
    std::vector<Round> rounds;
    if (own.size > 0) {
      char* place = bytes_of(rows.received_from(rank()));
      rounds.push_back({.post = [=](auto&) { std::memcpy(place, own.bytes, own.size); }});
    }
    std::vector<Message> sends;
    std::vector<Message> receives;
    for (int step = 1; step < size(); ++step) {
      const int peer = (rank() + step) % size();
      sends.push_back(message(rows.sent_to(peer), peer));
      receives.push_back(message(rows.received_from(peer), peer));
    }
    rounds.push_back(exchange(std::move(sends), std::move(receives)));
    return submit(std::move(rounds), rows);
  }

  Pending send(const std::vector<Tensor>& tensors, int to) override {
    begin_call({transfer_kind, tensors});
    return submit({exchange(messages_of(tensors, to), {})}, tensors);
  }

  Pending receive(const std::vector<Tensor>& tensors, int from) override {
    begin_call({transfer_kind, tensors});
    return submit({exchange({}, messages_of(tensors, from))}, tensors);
  }

 private:
  /// Messages of calls that differ get different tags. They then never meet, so no rank takes wrong data, and the
  /// watchdog finds the ranks waiting.
  void begin_call(const Signature& signature) {
    const bool involves_all = signature.kind != transfer_kind || size() == 2;
    tag_ = subkey(signature.digest, involves_all ? ++calls_ : 0);
  }

  /// The bytes of `whole` that belong to `member`.
  Range piece(const Tensor& whole, int member) const {
    const Range elements = share_of({0, whole.numel()}, member, size());
    return {elements.begin * whole.element_size(), elements.end * whole.element_size()};
  }

  static std::vector<Message> messages_of(const std::vector<Tensor>& tensors, int peer) {
    std::vector<Message> all;
    all.reserve(tensors.size());
    for (const Tensor& tensor : tensors)
      all.push_back({bytes_of(tensor), tensor.numel() * tensor.element_size(), peer});
    return all;
  }

  Round exchange(std::vector<Message> sends, std::vector<Message> receives) const {
    return {.post = [tag = tag_, sends = std::move(sends), receives = std::move(receives)](Channel& channel) {
      channel.post(sends, receives, tag);
    }};
  }

  /// Every member sends its piece of `whole` to all others.
  void add_gathering(std::vector<Round>& rounds, const Tensor& whole) const {
    const Range own = piece(whole, rank());
    std::vector<Message> sends;
    std::vector<Message> receives;
    for (int step = 1; step < size(); ++step) {
      const int peer = (rank() + step) % size();
      sends.push_back({bytes_of(whole) + own.begin, own.size(), peer});
      receives.push_back({bytes_of(whole) + piece(whole, peer).begin, piece(whole, peer).size(), peer});
    }
    rounds.push_back(exchange(std::move(sends), std::move(receives)));
  }

  /// Sums the members' copies of this rank's piece of `whole` into `out`, a slice a round.
  void add_reduction(std::vector<Round>& rounds, const Tensor& whole, char* out) {
    const std::int64_t slice_bytes = round_up(reduction_scratch_bytes / (size() - 1), 64);
    if (!scratch_) scratch_ = std::make_shared<std::vector<char>>(slice_bytes * (size() - 1));
    for (std::int64_t at = 0; at < piece(whole, 0).size(); at += slice_bytes) {
      const auto slice = [&](int member) {
        const Range all = piece(whole, member);
        return overlap(all, {all.begin + at, all.begin + at + slice_bytes});
      };
      const Range own = slice(rank());
      std::vector<Message> sends;
      std::vector<Message> receives;
      std::vector<const char*> terms(size(), bytes_of(whole) + own.begin);
      for (int step = 1; step < size(); ++step) {
        const int peer = (rank() + step) % size();
        sends.push_back({bytes_of(whole) + slice(peer).begin, slice(peer).size(), peer});
        receives.push_back({scratch_->data() + (step - 1) * slice_bytes, own.size(), peer});
        terms[peer] = receives.back().bytes;
      }
      rounds.push_back(exchange(std::move(sends), std::move(receives)));
      rounds.back().finish = [=, sum = summer_for(whole.scalar_type())] { sum(terms, out + at, own.size()); };
    }
  }

  template <typename Tensors>
  Pending submit(std::vector<Round> rounds, const Tensors& kept_alive) {
    // The lane holds the tensors in case an exception drops the Pending. The Pending holds them so that they
    // are freed by wait(), at a point that does not depend on timing.
    rounds.push_back({.post = [kept_alive, scratch = scratch_](auto&) {}});
    const std::int64_t ticket = progress_.submit(lane_, std::move(rounds));
    return Pending([this, ticket, kept_alive] { progress_.wait(lane_, ticket); });
  }

  Progress& progress_;
  Lane& lane_;
  std::uint64_t calls_ = 0;
  std::uint64_t tag_ = 0;
  std::shared_ptr<std::vector<char>> scratch_;  // small, so that it stays in the cache until it is summed
};

}  // namespace

std::unique_ptr<Group> make_group(int rank, int size, Progress& progress, Lane& lane) {
  return std::make_unique<MessageGroup>(rank, size, progress, lane);
}

}  // namespace keel::messages
