#include "data/batching/batch_planner.h"

#include <utility>

namespace keel {

BatchPlanner::SharedPlan BatchPlanner::plan(const Dataset& dataset, std::vector<std::int64_t> samples) const {
  return std::make_shared<const BatchPlan>(
      plan_batch(size_batch(dataset, std::move(samples), layout_), layout_, data_rank_));
}

std::shared_future<BatchPlanner::SharedPlan> BatchPlanner::start(const Dataset& dataset, std::int64_t step,
                                                                 SampleList samples) {
  // It runs on the first thread that waits for it.
  std::future<SizedBatch> sized = std::async(
      std::launch::deferred,
      [&dataset, layout = layout_, samples = std::move(samples)] { return size_batch(dataset, samples(), layout); });
  if (!threads_may_ask_) sized.wait();
  started_for_ = {&dataset, step};
  started_ = std::async(std::launch::async, [sized = std::move(sized), layout = layout_, rank = data_rank_]() mutable {
    return std::make_shared<const BatchPlan>(plan_batch(sized.get(), layout, rank));
  });
  return started_;
}

BatchPlanner::SharedPlan BatchPlanner::take(const Dataset& dataset, std::int64_t step, const SampleList& samples) {
  if (started_.valid() && started_for_ == std::pair(&dataset, step)) return std::exchange(started_, {}).get();
  started_ = {};
  return plan(dataset, samples());
}

}  // namespace keel
