// Collectives are built from MPI's sends and receives. MPI's own non-blocking reductions know no 16-bit
// floats, do not fix the order of a sum, and take scratch memory that keel cannot count.
#include "comm/transport.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/hash.h"
#include "base/numbers.h"
#include "base/parallel.h"
#include "comm/connect.h"
#include "comm/mpi/progress.h"
#include "comm/signature.h"

namespace keel {
namespace {

using mpi::Round;

// MPI counts in int.
constexpr std::int64_t largest_message = 1 << 30;
// As many as every MPI has.
constexpr std::uint64_t tags = 32768;

struct Message {
  char* bytes;
  std::int64_t size;
  int peer;
};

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
      throw failure("MPI ranks cannot sum tensors of type {}", c10::toString(dtype));
  }
}

char* bytes_of(const Tensor& tensor) {
  TORCH_CHECK(tensor.is_cpu() && tensor.is_contiguous(), "MPI carries only contiguous CPU tensors");
  return static_cast<char*>(tensor.data_ptr());
}

class MpiGroup final : public Group {
 public:
  MpiGroup(int rank, int size, mpi::Progress& progress, mpi::Lane& lane)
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

  Pending send(const std::vector<Tensor>& tensors, int to) override {
    begin_call({transfer_kind, tensors});
    return submit({exchange(messages(tensors, to), {})}, tensors);
  }

  Pending receive(const std::vector<Tensor>& tensors, int from) override {
    begin_call({transfer_kind, tensors});
    return submit({exchange({}, messages(tensors, from))}, tensors);
  }

 private:
  /// Messages of calls that differ get different tags. They then never meet, so no rank takes wrong data, and the
  /// watchdog finds the ranks waiting.
  void begin_call(const Signature& signature) {
    const bool involves_all = signature.kind != transfer_kind || size() == 2;
    tag_ = static_cast<int>(subkey(signature.digest, involves_all ? ++calls_ : 0) % tags);
  }

  /// The bytes of `whole` that belong to `member`.
  Range piece(const Tensor& whole, int member) const {
    const Range elements = share_of({0, whole.numel()}, member, size());
    return {elements.begin * whole.element_size(), elements.end * whole.element_size()};
  }

  static std::vector<Message> messages(const std::vector<Tensor>& tensors, int peer) {
    std::vector<Message> all;
    all.reserve(tensors.size());
    for (const Tensor& tensor : tensors)
      all.push_back({bytes_of(tensor), tensor.numel() * tensor.element_size(), peer});
    return all;
  }

  Round exchange(std::vector<Message> sends, std::vector<Message> receives) const {
    return {.post = [communicator = lane_.communicator, tag = tag_, sends = std::move(sends),
                     receives = std::move(receives)](std::vector<MPI_Request>& requests) {
      const auto start = [&](const std::vector<Message>& all, auto begin_transfer) {
        for (const Message& message : all) {
          for (std::int64_t at = 0; at < message.size; at += largest_message) {
            begin_transfer(message.bytes + at, static_cast<int>(std::min(largest_message, message.size - at)), MPI_BYTE,
                           message.peer, tag, communicator, &requests.emplace_back());
          }
        }
      };
      start(receives, MPI_Irecv);
      start(sends, MPI_Isend);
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

  mpi::Progress& progress_;
  mpi::Lane& lane_;
  std::uint64_t calls_ = 0;
  int tag_ = 0;
  std::shared_ptr<std::vector<char>> scratch_;  // small, so that it stays in the cache until it is summed
};

class MpiTransport final : public Transport {
 public:
  MpiTransport(watch::Activity* activity, bool is_crowded) {
    // Open MPI aborts the job as soon as a TCP peer has gone, which would leave the watchdog no time to name it.
    if (activity != nullptr) ::setenv("OMPI_MCA_opal_abort_delay", "2", /*overwrite=*/0);
    // Open MPI would overwrite munmap's code, which crashes the watchdog's thread if it is in there just then.
    ::setenv("OMPI_MCA_memory", "^patcher", /*replace=*/0);
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
    if (provided < MPI_THREAD_SERIALIZED)
      throw failure("this MPI library has no thread support. Build keel with one that has.");
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    progress_ = std::make_unique<mpi::Progress>(activity, is_crowded);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::unique_ptr<Group> make_group(const std::string& name, const std::vector<int>& ranks) override {
    const auto count = static_cast<int>(ranks.size());
    mpi::Lane& lane = progress_->open([&] {
      MPI_Group world = MPI_GROUP_NULL;
      MPI_Group members = MPI_GROUP_NULL;
      MPI_Comm communicator = MPI_COMM_NULL;
      MPI_Comm_group(MPI_COMM_WORLD, &world);
      MPI_Group_incl(world, count, ranks.data(), &members);
      MPI_Comm_create_group(MPI_COMM_WORLD, members, static_cast<int>(hash64(name) % tags), &communicator);
      MPI_Group_free(&members);
      MPI_Group_free(&world);
      return communicator;
    });
    return std::make_unique<MpiGroup>(std::ranges::find(ranks, rank_) - ranks.begin(), count, *progress_, lane);
  }

  void shut_down() override {
    progress_.reset();
    MPI_Finalize();
  }

 private:
  int rank_ = 0;
  int size_ = 1;
  std::unique_ptr<mpi::Progress> progress_;
};

}  // namespace

std::unique_ptr<Transport> connect_mpi(const Placement& placement, watch::Activity* activity) {
  return std::make_unique<MpiTransport>(activity,
                                        !placement.has_own_cores && placement.local_ranks > available_cores());
}

}  // namespace keel
