#pragma once

#include <algorithm>
#include <chrono>
#include <list>
#include <mutex>
#include <string>

namespace keel {

/// The user's functions that some thread is in, so that the watchdog can name one that never returns.
class RunningCalls {
  using Clock = std::chrono::steady_clock;

  struct Running {
    std::string function;
    bool is_brief;
    Clock::time_point start = Clock::now();
  };

 public:
  class Call {
   public:
    /// A brief call works on one batch at most, unlike one that may prepare a whole data set.
    Call(RunningCalls& calls, const std::string& function, bool is_brief) : calls_(calls) {
      const std::lock_guard lock(calls_.mutex_);
      place_ = calls_.functions_.insert(calls_.functions_.end(), {function, is_brief});
    }
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call() {
      const std::lock_guard lock(calls_.mutex_);
      calls_.functions_.erase(place_);
    }

   private:
    RunningCalls& calls_;
    std::list<Running>::iterator place_;
  };

  /// The one that was entered first, or "".
  std::string oldest() const {
    const std::lock_guard lock(mutex_);
    return functions_.empty() ? "" : functions_.front().function;
  }

  /// The age of the oldest brief call, or 0.
  double brief_seconds() const {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(functions_, true, &Running::is_brief);
    return found == functions_.end() ? 0 : std::chrono::duration<double>(Clock::now() - found->start).count();
  }

 private:
  mutable std::mutex mutex_;
  std::list<Running> functions_;
};

}  // namespace keel
