#pragma once

#include <atomic>
#include <chrono>
#include <ctime>
#include <mutex>
#include <optional>

#include "base/running_calls.h"
#include "comm/watch/device_trail.h"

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
  Wait wait = Wait::none;  ///< The device's, or else the host's.
  std::int64_t moves = 0;
  double main_cpu_seconds = 0;
  double helper_cpu_seconds = 0;
  std::optional<std::int64_t> reads_and_writes;  ///< Of the other threads, at the pace of files.
  std::optional<double> longest_update_seconds;
  double brief_call_seconds = 0;     ///< The time in one call of a user's function that should soon return.
  bool output_is_full = false;       ///< Whoever reads standard output or error has paused.
  std::optional<DeviceView> device;  ///< None on CPUs.
  bool has_open_call = false;        ///< The host has made a call that the device is not known to have finished.
};

/// What a rank is doing. The thread that creates it is the main thread. Others may read it, move it and be discounted.
class Activity {
 public:
  Activity();

  /// Also records phases, actions and waits there. Call it before any other thread uses this, or not at all.
  void trace_to(TraceFile* trace) { trace_ = trace; }

  /// From now on, what the host does is marked in `trail`. Null ends that.
  void follow(DeviceTrail* trail);
  /// From now on, a place names the function that is running, if `calls` has one.
  void name_calls(std::shared_ptr<const RunningCalls> calls);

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

  /// Returns the group's index. If there is a device, it carries out the group's calls, unless they are `of_hosts`.
  int open_ledger(std::string group, int members, bool of_hosts);
  /// Gives the call its number, unless it is `between_two` of a larger group. Starting it may take the other ranks, so
  /// this too begins a wait.
  GroupCall start_call(int group, Call call, bool between_two);
  /// One of these, then stop_waiting(), surrounds each wait for other ranks.
  void wait_for_call(const GroupCall& awaited);
  void wait_for_connection();
  void stop_waiting();
  /// The call's wait has returned.
  void finish_call(const GroupCall& awaited);

  /// Since the start, in steady phases, and not waiting for other ranks.
  double busy_seconds() const;
  Snapshot snapshot() const;
  std::vector<Ledger> ledgers() const;

 private:
  using Clock = std::chrono::steady_clock;

  struct GroupRecord {
    Ledger ledger;  // the host's
    bool is_on_device = false;
  };

  // These are called under the lock.
  /// Call before the pace or the wait changes.
  void count_busy_time();
  void begin_wait(const GroupCall& awaited);
  void change_place();
  const std::shared_ptr<const Place>& place() const;
  std::optional<GroupCall> holding_call(const std::optional<DeviceView>& device) const;
  /// It releases the lock first, as the device may block.
  void mark(std::unique_lock<std::mutex>& lock, Mark::Kind kind, const GroupCall& subject = {});

  mutable std::mutex mutex_;
  TraceFile* trace_ = nullptr;
  DeviceTrail* trail_ = nullptr;
  std::shared_ptr<const RunningCalls> calls_;
  std::atomic<std::int64_t> moves_ = 0;
  clockid_t main_clock_;
  std::vector<clockid_t> discounted_clocks_;

  std::string phase_ = "start-up";
  Pace pace_ = Pace::files;
  std::int64_t step_ = 0;
  std::string action_;
  std::string records_;
  mutable std::shared_ptr<const Place> place_;  // made of those when it is asked for
  std::vector<GroupRecord> groups_;
  Snapshot::Wait wait_ = Snapshot::Wait::none;
  GroupCall awaited_;
  bool wait_is_traced_ = false;

  Clock::time_point counted_until_ = Clock::now();
  double busy_seconds_ = 0;
  std::optional<double> busy_when_held_;
  std::optional<double> longest_update_seconds_;
};

}  // namespace keel::watch
