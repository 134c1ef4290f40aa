#include "comm/messages/progress.h"

#include <chrono>

namespace keel::messages {
namespace {

using namespace std::chrono_literals;

// The background thread often shares a core with the computation, so it sleeps between calls.
constexpr auto background_pause = 1ms;
// A peer that is this late is saving, tokenising or far behind, and may need the core.
constexpr auto eager_waiting = 100ms;
// With more ranks than cores, the peer always does. Yielding would leave this rank behind every busy process.
constexpr auto crowded_waiting = 30us;

}  // namespace

Progress::Progress(watch::Activity* activity, bool is_crowded)
    : activity_(activity), is_crowded_(is_crowded), background_([this] { run_in_background(); }) {}

Progress::~Progress() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  background_.join();
}

Lane& Progress::open(const std::function<std::unique_ptr<Channel>()>& create) {
  const std::lock_guard lock(mutex_);
  return lanes_.emplace_back(Lane{.channel = create()});
}

std::int64_t Progress::submit(Lane& lane, std::vector<Round> rounds) {
  const std::lock_guard lock(mutex_);
  lane.submitted += std::ssize(rounds);
  for (Round& round : rounds) lane.rounds.push_back(std::move(round));
  if (advance()) wake_.notify_one();
  return lane.submitted;
}

void Progress::wait(const Lane& lane, std::int64_t ticket) {
  const std::lock_guard lock(mutex_);
  auto last_news = std::chrono::steady_clock::now();
  while (lane.finished < ticket) {
    const std::int64_t before = lane.finished;
    advance();
    const auto now = std::chrono::steady_clock::now();
    if (lane.finished != before) {
      last_news = now;
    } else if (now - last_news < (is_crowded_ ? crowded_waiting : eager_waiting)) {
      if (!is_crowded_) std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(100us);
    }
  }
}

bool Progress::advance() {
  bool work_is_left = false;
  for (Lane& lane : lanes_) {
    while (!lane.rounds.empty()) {
      const Round& round = lane.rounds.front();
      if (!lane.front_is_posted) round.post(*lane.channel);
      lane.front_is_posted = true;
      if (!lane.channel->advance()) break;
      if (round.finish) round.finish();
      lane.front_is_posted = false;
      lane.rounds.pop_front();
      ++lane.finished;
      if (activity_ != nullptr) activity_->move();
    }
    work_is_left |= !lane.rounds.empty();
  }
  return work_is_left;
}

void Progress::run_in_background() {
  if (activity_ != nullptr) activity_->discount_this_thread();
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    if (advance()) {
      lock.unlock();
      std::this_thread::sleep_for(background_pause);
      lock.lock();
    } else {
      wake_.wait(lock);
    }
  }
}

}  // namespace keel::messages
