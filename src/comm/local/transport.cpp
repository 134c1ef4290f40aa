// Ranks of one machine that keel started itself. mpirun would listen on every network interface.
#include "comm/transport.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "comm/connect.h"
#include "comm/local/channel.h"
#include "comm/messages/message_group.h"

namespace keel::local {
namespace {

/// The meeting place is a row of these: the count of ranks that have left, then a letter box for each pair of ranks.
using Cell = std::atomic<std::int64_t>;

class LocalTransport final : public Transport {
 public:
  LocalTransport(const Placement& placement, int meeting_place, watch::Activity* activity)
      : rank_(placement.rank),
        size_(placement.ranks),
        meeting_place_(SharedMemory::attach(meeting_place)),
        progress_(std::make_unique<messages::Progress>(activity, shares_cores(placement))) {
    // Under Yama, only the supervisor and its children may then read this process's memory.
    ::prctl(PR_SET_PTRACER, ::getppid());
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::unique_ptr<Group> make_group(const std::string& /*name*/, const std::vector<int>& ranks) override {
    const auto count = static_cast<int>(ranks.size());
    const auto own = static_cast<int>(std::ranges::find(ranks, rank_) - ranks.begin());
    auto channel = std::make_unique<RingChannel>(own == 0 ? invite(ranks) : accept_from(ranks.front()), own, count);
    return messages::make_group(own, count, *progress_, progress_->open([&] { return std::move(channel); }));
  }

  void shut_down() override {
    progress_.reset();
    ++cell(0);
    await([&] { return cell(0) == size_; });
  }

 private:
  Cell& cell(std::int64_t index) const { return reinterpret_cast<Cell*>(meeting_place_.bytes())[index]; }
  Cell& letter_box(std::int64_t from, int to) const { return cell(1 + from * size_ + to); }

  /// A letter is the id of a group's memory, plus 1. The last has been taken, since a channel waits for its members.
  SharedMemory invite(const std::vector<int>& ranks) const {
    SharedMemory memory = SharedMemory::create(RingChannel::bytes_for(static_cast<int>(ranks.size())));
    for (const int member : ranks) letter_box(rank_, member) = std::int64_t{memory.id()} + 1;
    return memory;
  }

  SharedMemory accept_from(int first) const {
    await([&] { return letter_box(first, rank_) != 0; });
    return SharedMemory::attach(static_cast<int>(letter_box(first, rank_).exchange(0) - 1));
  }

  int rank_;
  int size_;
  SharedMemory meeting_place_;
  std::unique_ptr<messages::Progress> progress_;
};

}  // namespace

SharedMemory make_meeting_place(std::int64_t ranks) {
  return SharedMemory::create((1 + ranks * ranks) * std::int64_t{sizeof(Cell)});
}

}  // namespace keel::local

namespace keel {

std::unique_ptr<Transport> connect_locally(const Placement& placement, int meeting_place, watch::Activity* activity) {
  return std::make_unique<local::LocalTransport>(placement, meeting_place, activity);
}

}  // namespace keel
