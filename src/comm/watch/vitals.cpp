#include "comm/watch/vitals.h"

#include <algorithm>
#include <utility>

namespace keel::watch {

Beat Vitals::assess(const Snapshot& seen, double now) {
  note_device(seen, now);
  note_host(seen, now);
  Beat beat = seen.beat;
  beat.device_fault = device_fault(seen, now);
  beat.unmoved_seconds = now - (beat.device_fault == DeviceFault::hung ? device_moved_at_ : moved_at_);
  if (beat.device_fault == DeviceFault::none) {
    beat.standing = standing(seen, now - moved_at_, now - lived_at_);
  } else {
    // A call that waits for a slow rank can hold up other streams, and the driver.
    beat.standing = seen.has_open_call ? Standing::overdue : Standing::stuck;
  }
  return beat;
}

void Vitals::note_device(const Snapshot& seen, double now) {
  // Libraries connect by calls of their own, which leave no marks.
  if (!seen.device || seen.wait == Snapshot::Wait::connection || seen.pace == Pace::unwatched) {
    device_answered_at_ = device_seen_at_ = device_moved_at_ = now;
    return;
  }
  if (std::exchange(device_polls_, seen.device->polls) != seen.device->polls) {
    // A poll that the driver held up may have looked at the device before that.
    device_seen_at_ = now - device_answered_at_ > timeout_ / 2 ? device_answered_at_ : now;
    device_answered_at_ = now;
  }
  const bool has_moved = std::exchange(device_moves_, seen.device->moves) != seen.device->moves;
  if (has_moved) moved_at_ = now;
  if (has_moved || !seen.device->is_busy) device_moved_at_ = now;
}

void Vitals::note_host(const Snapshot& seen, double now) {
  const bool is_excused = seen.output_is_full || seen.pace == Pace::unwatched;
  if (std::exchange(moves_, seen.moves) != seen.moves || (is_excused && seen.wait == Snapshot::Wait::none))
    moved_at_ = now;
  if (moved_at_ != now && !has_run(seen)) return;
  lived_at_ = now;
  main_cpu_seconds_ = seen.main_cpu_seconds;
  helper_cpu_seconds_ = seen.helper_cpu_seconds;
  reads_and_writes_ = seen.reads_and_writes;
}

double Vitals::allowed_idleness(const Snapshot& seen) const {
  return seen.pace == Pace::steady ? timeout_ : timeouts_of_doubt * timeout_;
}

bool Vitals::has_run(const Snapshot& seen) const {
  // Computation takes a share of a core, whereas a download or a wait for a lock only wakes now and then.
  const bool is_steady = seen.pace == Pace::steady;
  if (seen.main_cpu_seconds - main_cpu_seconds_ > (is_steady ? 0.001 * timeout_ : 0)) return true;
  // A thread that feeds a slow disk uses next to no CPU time.
  if (seen.reads_and_writes != reads_and_writes_) return true;
  // An accelerator's libraries have threads that poll.
  if (is_steady && seen.device) return false;
  return seen.helper_cpu_seconds - helper_cpu_seconds_ > 0.01 * allowed_idleness(seen);
}

DeviceFault Vitals::device_fault(const Snapshot& seen, double now) const {
  if (!seen.device || seen.device->awaited) return DeviceFault::none;
  if (device_seen_at_ - device_moved_at_ > timeout_) return DeviceFault::hung;
  // Until an update is done, the driver may be compiling kernels or pinning memory.
  const double allowed = seen.longest_update_seconds ? allowed_idleness(seen) : timeouts_of_doubt * timeout_;
  return now - std::max(device_answered_at_, moved_at_) > allowed ? DeviceFault::mute : DeviceFault::none;
}

Standing Vitals::standing(const Snapshot& seen, double unmoved, double idle) const {
  const double doubt = timeouts_of_doubt * timeout_;
  if (seen.wait == Snapshot::Wait::connection)
    return unmoved > std::max(doubt, 60.0) ? Standing::overdue : Standing::waiting;
  // Whether its host sleeps or spins meanwhile says nothing.
  if (seen.device && seen.device->is_busy && !seen.device->awaited) return Standing::working;
  if (seen.wait == Snapshot::Wait::call) return unmoved > timeout_ ? Standing::overdue : Standing::waiting;
  if (idle > allowed_idleness(seen)) return Standing::stuck;
  constexpr double slowest_believable = 100;
  const double believable = std::max(doubt, slowest_believable * seen.longest_update_seconds.value_or(0));
  // keel's own work may take any time until an update gives a measure.
  const bool has_measure = seen.pace == Pace::steady && seen.longest_update_seconds;
  const double computed = has_measure ? unmoved : std::min(unmoved, seen.brief_call_seconds);
  return computed > believable ? Standing::spinning : Standing::working;
}

}  // namespace keel::watch
