#pragma once

#include <optional>

#include "data/batch_order.h"
#include "train/batch_feed.h"
#include "train/inputs.h"
#include "train/metrics_log.h"
#include "train/output_folder.h"

namespace keel {

/// A run with every default settled.
struct TrainingJob {
  RunConfig config;
  const Dataset* train_data = nullptr;
  const Dataset* eval_data = nullptr;  ///< optional
  std::int64_t total_steps = 0;
  ModelFiles model_files;
  RunIdentity identity;

  std::int64_t last_step() const { return std::min(total_steps, config.train.stop_after.value_or(total_steps)); }
};

/// Updates, evaluations and checkpoints. Each decision follows from the step or from a sum over all ranks, so all
/// ranks make the same one.
class TrainingLoop {
 public:
  TrainingLoop(const RankContext& context, const TrainingJob& job, Engine& engine, const OutputFolder& output,
               RunPosition position);

  /// Goes on to the job's last step, and saves there.
  void run();

 private:
  UpdateMetrics update();
  void stop_if_diverged() const;
  void evaluate_and_log();
  void save();

  const World& world_;
  Observer& observer_;
  const TrainingJob& job_;
  Engine& engine_;
  const OutputFolder& output_;
  RunPosition position_;
  BatchOrder order_;
  BatchFeed feed_;
  std::optional<MetricsLog> log_;  // on the first rank
};

}  // namespace keel
