#include "comm/watch/vitals.h"

#include <algorithm>
#include <utility>

namespace keel::watch {

Beat Vitals::assess(const Snapshot& seen, double now) {
  const bool is_excused = seen.output_is_full || seen.pace == Pace::unwatched;
  if (std::exchange(moves_, seen.moves) != seen.moves || (is_excused && seen.wait == Snapshot::Wait::none))
    moved_at_ = now;
  if (moved_at_ == now || has_run(seen)) {
    lived_at_ = now;
    main_cpu_seconds_ = seen.main_cpu_seconds;
    helper_cpu_seconds_ = seen.helper_cpu_seconds;
    reads_and_writes_ = seen.reads_and_writes;
  }
  Beat beat = seen.beat;
  beat.unmoved_seconds = now - moved_at_;
  beat.standing = standing(seen, now - moved_at_, now - lived_at_);
  return beat;
}

double Vitals::allowed_idleness(const Snapshot& seen) const {
  return seen.pace == Pace::steady || seen.wait == Snapshot::Wait::call ? timeout_ : timeouts_of_doubt * timeout_;
}

bool Vitals::has_run(const Snapshot& seen) const {
  const double main = seen.main_cpu_seconds - main_cpu_seconds_;
  // A thread that waits for MPI polls it.
  if (seen.wait != Snapshot::Wait::none) return main > 0;
  // Computation takes a share of a core, whereas a download or a wait for a lock only wakes now and then.
  const bool is_steady = seen.pace == Pace::steady;
  if (main > (is_steady ? 0.001 * timeout_ : 0)) return true;
  // A thread that feeds a slow disk uses next to no CPU time.
  if (seen.reads_and_writes != reads_and_writes_) return true;
  // NCCL's threads spin while a collective is open.
  if (is_steady && on_accelerator_) return false;
  return seen.helper_cpu_seconds - helper_cpu_seconds_ > 0.01 * allowed_idleness(seen);
}

Standing Vitals::standing(const Snapshot& seen, double unmoved, double idle) const {
  const double doubt = timeouts_of_doubt * timeout_;
  if (seen.wait == Snapshot::Wait::connection)
    return unmoved > std::max(doubt, 60.0) ? Standing::overdue : Standing::waiting;
  if (idle > allowed_idleness(seen)) return Standing::stuck;
  // A second more, so that a rank that is stuck inside the wait is found first.
  if (seen.wait == Snapshot::Wait::call) return unmoved > timeout_ + 1 ? Standing::overdue : Standing::waiting;
  if (seen.pace != Pace::steady || unmoved <= doubt) return Standing::working;
  // A host that waits for its device spins, be it for a kernel or for another rank.
  if (on_accelerator_) return Standing::overdue;
  constexpr double slowest_believable = 100;
  const bool is_unheard_of = seen.longest_update_seconds && unmoved > slowest_believable * *seen.longest_update_seconds;
  return is_unheard_of ? Standing::spinning : Standing::working;
}

}  // namespace keel::watch
