#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/statistic_values.h"
#include "nn/state/declared_state.h"

namespace keel {

/// All that a model's blocks have declared. It is the same on all ranks.
class Statistics {
 public:
  Statistic declare(const StatisticSpec& spec);

  /// The number of sums.
  std::int64_t size() const { return size_; }
  /// The figures of the statistics that are taken for that purpose.
  StatisticValues values(std::span<const double> sums, const BatchCounts& counts, Purpose purpose) const;

 private:
  struct Source {
    Statistic statistic;
    Figure figure;
  };

  std::int64_t size_ = 0;
  std::map<std::string, std::vector<Source>> by_name_;
};

}  // namespace keel
