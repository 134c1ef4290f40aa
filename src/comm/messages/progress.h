#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "comm/messages/channel.h"
#include "comm/watch/activity.h"

namespace keel::messages {

/// Messages that travel together, and what to do with them once all have arrived.
struct Round {
  std::function<void(Channel&)> post;
  std::function<void()> finish;
};

/// One group's rounds, which run in order.
struct Lane {
  std::unique_ptr<Channel> channel;
  std::deque<Round> rounds;
  bool front_is_posted = false;
  std::int64_t submitted = 0;
  std::int64_t finished = 0;
};

/// A channel moves data only while it is called. A thread that waits calls it; at other times a background thread
/// does, so that communication overlaps computation. One mutex keeps them apart.
class Progress {
 public:
  /// `activity`, if there is one, hears of each round that ends. `is_crowded` says that ranks share cores.
  Progress(watch::Activity* activity, bool is_crowded);
  ~Progress();

  /// Adds a lane for the channel that `create` makes.
  Lane& open(const std::function<std::unique_ptr<Channel>()>& create);
  /// Returns a ticket for wait().
  std::int64_t submit(Lane& lane, std::vector<Round> rounds);
  void wait(const Lane& lane, std::int64_t ticket);

 private:
  /// Moves every lane as far as it goes without blocking. True if any work is left.
  bool advance();
  void run_in_background();

  watch::Activity* activity_;
  bool is_crowded_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::list<Lane> lanes_;
  bool stopping_ = false;
  std::thread background_;
};

}  // namespace keel::messages
