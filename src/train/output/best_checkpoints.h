#pragma once

#include <map>
#include <set>
#include <vector>

#include "checkpoint/manifest.h"
#include "data/dataset.h"

namespace keel {

/// Knows the losses of a run's evaluations, and so which checkpoint must never be pruned.
class BestCheckpoints {
 public:
  /// For a run that goes on from `position`. `eval` may be null.
  BestCheckpoints(const RunPosition& position, const Dataset* eval, std::optional<std::int64_t> batches);

  /// Takes the earlier losses from metrics.jsonl, in place of those that it has.
  void read(const fs::path& metrics);
  void add(std::int64_t step, double loss);
  void store(RunPosition& position) const;

  /// Of `steps`, which ascend, the last with the least loss. If the run has changed what it evaluates on, the losses
  /// before and after that do not compare, so each side has one.
  std::set<std::int64_t> among(const std::vector<std::int64_t>& steps) const;

 private:
  std::map<std::int64_t, double> losses_;
  std::map<std::string, double> saved_numbers_;
};

}  // namespace keel
