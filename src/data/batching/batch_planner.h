#pragma once

#include <functional>
#include <future>
#include <memory>

#include "data/batching/batch_plan.h"

namespace keel {

/// Plans one data rank's batches, the next one on a thread while the last one trains.
class BatchPlanner {
 public:
  using SharedPlan = std::shared_ptr<const BatchPlan>;
  using SampleList = std::function<std::vector<std::int64_t>()>;

  /// Unless `threads_may_ask`, only the caller's thread ever calls a dataset.
  BatchPlanner(const BatchLayout& layout, std::int64_t data_rank, bool threads_may_ask)
      : layout_(layout), data_rank_(data_rank), threads_may_ask_(threads_may_ask) {}

  const BatchLayout& layout() const { return layout_; }
  SharedPlan plan(const Dataset& dataset, std::vector<std::int64_t> samples) const;

  /// Starts on the batch of update `step`. Any error waits for take(). `dataset` must outlive the planner.
  std::shared_future<SharedPlan> start(const Dataset& dataset, std::int64_t step, SampleList samples);
  /// The plan that was started for that update. If there is none, as after a rollback, it is made now.
  SharedPlan take(const Dataset& dataset, std::int64_t step, const SampleList& samples);

 private:
  BatchLayout layout_;
  std::int64_t data_rank_;
  bool threads_may_ask_;
  std::pair<const Dataset*, std::int64_t> started_for_;
  std::shared_future<SharedPlan> started_;
};

}  // namespace keel
