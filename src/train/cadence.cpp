#include "train/cadence.h"

#include <algorithm>
#include <cmath>

namespace keel {

Cadence::Cadence(const Interval& interval, std::int64_t steps_per_epoch, std::int64_t total_steps) {
  const auto by_share = static_cast<std::int64_t>(std::ceil(interval.share_of_run * static_cast<double>(total_steps)));
  every_ = interval.is_epoch ? steps_per_epoch : std::max(interval.updates, by_share);
}

std::int64_t Cadence::count(std::int64_t start, std::int64_t last) const {
  if (last <= start) return 0;
  return 1 + (every_ > 0 ? (last - 1) / every_ - start / every_ : 0);
}

}  // namespace keel
