#pragma once

#include <atomic>
#include <chrono>
#include <ctime>
#include <mutex>
#include <optional>

#include "comm/watch/beat.h"

namespace keel {
class TraceFile;
}

namespace keel::watch {

/// How long a phase may show no sign of life.
enum class Pace {
  steady,    ///< A timeout.
  files,     ///< Several, as a thread that waits for a disk or a server shows none.
  unwatched  ///< For ever.
};

/// What the watchdog's thread sees of a rank at one moment.
struct Snapshot {
  enum class Wait { none, call, connection };

  Beat beat;  ///< Its place, call and records.
  Pace pace = Pace::files;
  Wait wait = Wait::none;
  std::int64_t moves = 0;
  double main_cpu_seconds = 0;
  double helper_cpu_seconds = 0;
  std::optional<std::int64_t> reads_and_writes;  ///< Of the other threads, at the pace of files.
  std::optional<double> longest_update_seconds;
  bool output_is_full = false;  ///< Whoever reads standard output or error has paused.
};

/// What a rank is doing. The thread that creates it is the main thread; any may call it.
class Activity {
 public:
  Activity();

  /// Also records phases, actions and waits there. Call it before any other thread uses this, or not at all.
  void trace_to(TraceFile* trace) { trace_ = trace; }

  void enter(std::string_view phase, Pace pace);
  /// An update begins.
  void hold(std::int64_t step, std::string records);
  /// The update's records are no longer in use.
  void drop_records();
  /// A line of the step program begins.
  void act(std::string action);
  void finish_action();
  /// Any other evidence that the run advances.
  void move() { moves_.fetch_add(1, std::memory_order_relaxed); }
  /// The calling thread polls, so its use of a core is no sign of life.
  void discount_this_thread();

  /// Returns the group's index.
  int open_ledger(std::string group);
  /// Gives the call its number, unless it is `between_two` of a larger group, and returns it.
  Call record_call(int group, Call call, bool between_two);
  /// One of these, then stop_waiting(), surrounds each wait for other ranks.
  void wait_for_call(int group, const Call& call);
  void wait_for_connection();
  void stop_waiting();

  /// Since the start, in steady phases, and not waiting for other ranks.
  double busy_seconds() const;
  Snapshot snapshot() const;
  std::vector<Ledger> ledgers() const;

 private:
  using Clock = std::chrono::steady_clock;

  /// Call before the pace or the wait changes.
  void count_busy_time();

  mutable std::mutex mutex_;
  TraceFile* trace_ = nullptr;
  std::atomic<std::int64_t> moves_ = 0;
  clockid_t main_clock_;
  std::vector<clockid_t> discounted_clocks_;

  std::string phase_ = "start-up";
  Pace pace_ = Pace::files;
  std::int64_t step_ = 0;
  std::string action_;
  std::string records_;
  std::vector<Ledger> ledgers_;
  Snapshot::Wait wait_ = Snapshot::Wait::none;
  int awaited_group_ = 0;
  Call awaited_call_;

  Clock::time_point counted_until_ = Clock::now();
  double busy_seconds_ = 0;
  std::optional<double> busy_when_held_;
  std::optional<double> longest_update_seconds_;
};

}  // namespace keel::watch
