#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "base/error.h"
#include "comm/watch/activity.h"
#include "comm/watch/judge.h"
#include "comm/watch/switchboard.h"

namespace keel::watch {

/// Both are called on the watchdog's thread.
struct Alarms {
  /// The run is over, and the main thread may never return. `announces` is true on one rank, if that can be arranged.
  std::function<void(const Error& error, bool announces)> end;
  /// Optional. While no other rank watches this one, its whereabouts at each beat; then "" once.
  std::function<void(const std::string& whereabouts)> pulse;
};

/// A thread that tells the judges what this rank does, and on two ranks is a judge. See docs/internals/watchdog.md.
class Watchdog {
 public:
  /// Call it on the main thread.
  Watchdog(const Placement& placement, double timeout, Alarms alarms);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  /// Tells the judges that this rank leaves.
  ~Watchdog();

  Activity& activity() { return activity_; }
  /// All ranks call it, as soon as they can communicate.
  void join_others(const Confer& confer);
  /// Sends a beat at once.
  void beat_now();
  /// This rank has failed and said so. The others end now, and this one too if it is slow to leave.
  void fail(const Error& error);

 private:
  void run();
  void wake() const;
  /// True if it was woken.
  bool sleep(double seconds) const;
  void take_over_switchboard(double now);
  void send_beat(Beat beat, double now);
  void handle(const Switchboard::Event& event, double now);
  void deliberate(double now);
  void check_on_judges(double now);
  /// True if this rank has failed.
  bool tell_of_own_error();
  void limit_time_to_leave(double now);
  void say_farewell();
  /// Also tells the ranks that this one judges.
  void end(const Error& error, bool announces);

  const Placement placement_;
  const double timeout_;
  const double interval_;
  const Alarms alarms_;
  Activity activity_;
  int wakeup_;

  std::mutex mutex_;  // for what the main thread hands over
  std::unique_ptr<Switchboard> new_switchboard_;
  std::optional<Error> own_error_;
  std::atomic<bool> is_leaving_ = false;

  std::unique_ptr<Switchboard> switchboard_;
  std::optional<Judge> judge_;
  std::map<int, double> judges_trusted_until_;
  std::optional<double> failed_at_;
  bool has_ended_ = false;
  std::thread thread_;
};

}  // namespace keel::watch
