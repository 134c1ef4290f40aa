#include "comm/watch/straggler.h"

#include <algorithm>

namespace keel::watch {

std::vector<Straggler> StragglerFinder::add_stretch(const std::vector<double>& busy_seconds) {
  // A stage of one rank can only be compared with other stages, whose work differs.
  const auto ranks = static_cast<int>(busy_seconds.size());
  const int peers = ranks_per_stage_ > 1 ? ranks_per_stage_ : ranks;
  const double too_slow = ranks_per_stage_ > 1 ? 1.5 : 3;

  std::set<int> slow;
  std::vector<Straggler> found;
  for (int first = 0; first + peers <= ranks; first += peers) {
    std::vector<double> times(busy_seconds.begin() + first, busy_seconds.begin() + first + peers);
    std::ranges::sort(times);
    const double typical = times[(peers - 1) / 2];
    for (int rank = first; rank < first + peers && typical > 0; ++rank) {
      if (busy_seconds[rank] < too_slow * typical) continue;
      slow.insert(rank);
      if (slow_before_.contains(rank) && named_.insert(rank).second)
        found.push_back({rank, busy_seconds[rank] / typical});
    }
  }
  slow_before_ = std::move(slow);
  std::ranges::sort(found, std::greater{}, &Straggler::slowness);
  return found;
}

}  // namespace keel::watch
