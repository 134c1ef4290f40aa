#pragma once

#include <cstdint>

#include "config/run_config.h"

namespace keel {

/// The updates after which something recurs, such as a save. The loop and the plan both count by it.
class Cadence {
 public:
  /// A share of the run is rounded up to whole updates.
  Cadence(const Interval& interval, std::int64_t steps_per_epoch, std::int64_t total_steps);

  bool is_never() const { return every_ == 0; }
  bool is_due(std::int64_t step) const { return every_ > 0 && step % every_ == 0; }
  /// How often it happens after update `start`, in a command that ends with it after update `last`, due or not.
  std::int64_t count(std::int64_t start, std::int64_t last) const;

 private:
  std::int64_t every_;  // 0 for never
};

}  // namespace keel
