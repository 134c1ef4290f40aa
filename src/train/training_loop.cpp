#include "train/training_loop.h"

#include <chrono>
#include <cmath>

#include "base/text.h"
#include "optim/schedule.h"
#include "train/evaluation.h"

namespace keel {
namespace {

constexpr std::int64_t most_non_finite_in_a_row = 10;

bool is_due(std::int64_t step, std::int64_t every) { return every > 0 && step % every == 0; }

}  // namespace

TrainingLoop::TrainingLoop(const RankContext& context, const TrainingJob& job, Engine& engine,
                           const OutputFolder& output, RunPosition position)
    : world_(context.world),
      observer_(context.observer),
      job_(job),
      engine_(engine),
      output_(output),
      position_(position),
      order_(job.train_data->size(), job.config.train.global_batch, job.config.data.shuffle, job.config.train.seed),
      feed_(engine, context.device.where(), job.config.train, job.config.data.seq_length.value(),
            std::max(job.train_data->longest(), job.eval_data != nullptr ? job.eval_data->longest() : 0)) {
  world_.together([&] {
    if (!world_.is_first()) return;
    output.record_settings(job.config);
    log_.emplace(output.metrics(), position.step);
  });
}

void TrainingLoop::run() {
  while (position_.step < job_.last_step()) {
    const UpdateMetrics metrics = update();
    if (log_) log_->add_update(metrics);
    observer_.updated(metrics, job_.last_step());
    stop_if_diverged();
    const std::int64_t step = position_.step;
    if (job_.eval_data != nullptr && (is_due(step, job_.config.eval.every) || step == job_.total_steps))
      evaluate_and_log();
    // Weights that give no finite loss must not push the good checkpoints out.
    const bool is_sound = position_.non_finite_in_a_row == 0;
    if ((is_due(step, job_.config.checkpoint.every) && is_sound) || step == job_.last_step()) save();
  }
}

UpdateMetrics TrainingLoop::update() {
  const auto start = std::chrono::steady_clock::now();
  const RunConfig& config = job_.config;
  const std::int64_t step = ++position_.step;
  const FedBatch batch = feed_.feed(*job_.train_data, order_.batch(step), step);
  UpdateMetrics metrics{.step = step,
                        .lr = learning_rate(config.schedule, config.optimizer.lr, step, job_.total_steps),
                        .tokens = batch.tokens,
                        .skipped = true};
  if (batch.workload.targets > 0) {
    const BatchTotals totals = engine_.compute_gradients(batch.workload);
    metrics.loss = totals.loss_sum / static_cast<double>(batch.workload.targets);
    metrics.grad_norm = totals.gradient_norm;
    metrics.skipped = !std::isfinite(metrics.loss) || !std::isfinite(metrics.grad_norm);
    if (metrics.skipped) {
      engine_.state().zero_gradients();
      ++position_.non_finite_in_a_row;
      observer_.warn(fmt::format("update {} is skipped: its {} is not finite.", step,
                                 std::isfinite(metrics.loss) ? "gradient" : "loss"));
    } else {
      engine_.state().update({.lr = metrics.lr,
                              .count = ++position_.applied_updates,
                              .gradient_scale = clipping_factor(metrics.grad_norm, config.optimizer.clip)});
      position_.non_finite_in_a_row = 0;
    }
  }
  metrics.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return metrics;
}

void TrainingLoop::stop_if_diverged() const {
  const std::int64_t count = position_.non_finite_in_a_row;
  const bool ends_untrained = count > 0 && position_.applied_updates == 0 && position_.step == job_.total_steps;
  if (count < most_non_finite_in_a_row && !ends_untrained) return;
  throw SharedError(
      ExitStatus::diverged,
      fmt::format(
          "the run diverged: by update {}, the loss or gradient of {} in a row was not finite. Its checkpoints are "
          "untouched. Lower optimizer.lr or raise schedule.warmup.",
          position_.step, counted(count, "update")));
}

void TrainingLoop::evaluate_and_log() {
  const double loss = evaluate(engine_, feed_, *job_.eval_data).loss;
  if (log_) log_->add_evaluation(position_.step, loss);
  observer_.evaluated(position_.step, loss);
}

void TrainingLoop::save() {
  if (log_) log_->sync();
  save_checkpoint(output_.checkpoints(), {position_, job_.identity, job_.config.train.precision}, job_.model_files,
                  engine_, world_);
  world_.together([&] {
    if (world_.is_first()) prune_checkpoints(output_.checkpoints(), job_.config.checkpoint.keep);
  });
}

}  // namespace keel
