#pragma once

#include "comm/watch/activity.h"

namespace keel::watch {

/// Timeouts that a rank gets when it cannot be told whether it is slow or lost.
constexpr double timeouts_of_doubt = 10;

/// Tells slow work from a stall, by a series of snapshots of one rank.
class Vitals {
 public:
  Vitals(double timeout, bool on_accelerator) : timeout_(timeout), on_accelerator_(on_accelerator) {}

  /// The snapshot's beat, with its standing and the time that it has not moved.
  Beat assess(const Snapshot& seen, double now);

 private:
  double allowed_idleness(const Snapshot& seen) const;
  bool has_run(const Snapshot& seen) const;
  Standing standing(const Snapshot& seen, double unmoved, double idle) const;

  double timeout_;
  bool on_accelerator_;
  std::int64_t moves_ = -1;
  double moved_at_ = 0;
  // As of the last sign of life.
  double lived_at_ = 0;
  double main_cpu_seconds_ = 0;
  double helper_cpu_seconds_ = 0;
  std::optional<std::int64_t> reads_and_writes_;
};

}  // namespace keel::watch
