#pragma once

#include <future>
#include <map>
#include <set>

#include "data/batching/batch_planner.h"
#include "data/dataset_options.h"
#include "train/rank_context.h"

namespace keel {

struct SideData;

/// The most files that a rank decodes at once.
constexpr int most_decoding_threads = 8;

/// For each sample's place in the global batch, the data of its side inputs.
using BatchSideData = std::map<std::int64_t, std::vector<std::shared_ptr<const SideData>>>;

/// Loads a rank's side inputs in the background, a batch ahead.
class SideInputFeed {
 public:
  /// Only a rank that `reads_files` loads any.
  SideInputFeed(const RankContext& context, SideInputReaders readers, bool reads_files);

  /// Starts on the plan that a later take() will be given, once that is made.
  void prepare(const Dataset& dataset, std::shared_future<BatchPlanner::SharedPlan> plan);
  /// All ranks call it. The audit has passed these files, but they may have changed since. If a rank cannot read one,
  /// all name its record and replace `plan` by one without it, or all refuse it.
  BatchSideData take(const Dataset& dataset, BatchPlanner::SharedPlan& plan);

 private:
  struct Loaded {
    BatchSideData data;
    std::string faults;  // a line for each: the sample's place in the batch, and a sentence
  };

  Loaded load(const Dataset& dataset, const std::vector<PlannedSample>& samples) const;
  /// Returns the slots of the samples at fault.
  std::set<std::int64_t> report_faults(const std::string& of_all_ranks) const;

  const RankContext& context_;
  SideInputReaders readers_;
  bool reads_files_;
  BatchPlanner::SharedPlan prepared_plan_;  // set by the thread
  std::future<Loaded> prepared_;
};

}  // namespace keel
