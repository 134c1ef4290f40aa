#pragma once

#include <sys/types.h>

#include <deque>
#include <functional>

#include "comm/local/shared_memory.h"
#include "comm/messages/channel.h"

namespace keel::local {

/// Sleeps until another process has made the condition true. If that one is lost, the watchdog ends this one.
void await(const std::function<bool()>& condition);

/// A group on one machine. Each member has a ring in shared memory to each other one. A short message passes through
/// it. For a long one only its address does, and the receiver copies it straight from the sender's memory, even while
/// the sender computes. Where the system forbids that, long ones pass through the ring too.
class RingChannel final : public messages::Channel {
 public:
  static std::int64_t bytes_for(int size);

  /// Waits for the other members. `may_pull` is off only to test what a strict system gets.
  RingChannel(SharedMemory memory, int rank, int size, bool may_pull = true);

  void post(const std::vector<messages::Message>& sends, const std::vector<messages::Message>& receives,
            std::uint64_t tag) override;
  bool advance() override;

 private:
  class Ring;
  struct Card;

  struct Transfer {
    char* bytes;
    std::int64_t left;
    bool has_begun = false;  ///< Its header has passed.
  };

  struct Peer {
    pid_t process = 0;
    std::deque<Transfer> sends;
    std::deque<Transfer> receives;
    std::int64_t lent_until = 0;  ///< The peer needs this rank's memory until it has read the ring so far.
  };

  Card& card(int member) const;
  Ring ring(int from, int to) const;
  // True once nothing is left to do.
  bool send_to(int member);
  bool receive_from(int member);

  SharedMemory memory_;
  int rank_;
  std::vector<Peer> peers_;
  std::uint64_t tag_ = 0;
};

}  // namespace keel::local
