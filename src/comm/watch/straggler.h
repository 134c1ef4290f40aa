#pragma once

#include <set>
#include <vector>

namespace keel::watch {

struct Straggler {
  int rank;
  double slowness;  ///< Its time over that of a typical rank.
};

/// Finds ranks that are slow in two stretches of updates in a row, each once.
class StragglerFinder {
 public:
  /// Each run of `ranks_per_stage` ranks has the same work.
  explicit StragglerFinder(int ranks_per_stage) : ranks_per_stage_(ranks_per_stage) {}

  /// Takes each rank's time at work in one more stretch. The slowest comes first.
  std::vector<Straggler> add_stretch(const std::vector<double>& busy_seconds);

 private:
  int ranks_per_stage_;
  std::set<int> slow_before_;
  std::set<int> named_;
};

}  // namespace keel::watch
