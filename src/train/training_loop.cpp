#include "train/training_loop.h"

#include <sys/resource.h>

#include <chrono>
#include <cmath>

#include "base/text.h"
#include "optim/schedule.h"
#include "train/evaluation.h"

namespace keel {
namespace {

constexpr std::int64_t most_non_finite_in_a_row = 10;

constexpr std::int64_t updates_between_memory_lines = 10;

}  // namespace

TrainingLoop::TrainingLoop(const RankContext& context, const TrainingJob& job, Engine& engine,
                           const OutputFolder& output, RunPosition position)
    : world_(context.world),
      pool_(context.device.pool()),
      observer_(context.observer),
      liveness_(context.liveness),
      job_(job),
      engine_(engine),
      writer_(output.checkpoints(), job.config.checkpoint.keep, job.model_files, engine, context.world),
      position_(std::move(position)),
      order_(job.data.train->size(), job.config.train.global_batch, job.data.shuffle, job.config.train.seed),
      feed_(engine, context.device.where(), job.config.train, job.config.data.seq_length.value(),
            longest_sample(job.data)) {
  world_.together([&] {
    if (!world_.is_first()) return;
    output.record_settings(job.config);
    log_.emplace(job.config.output, position_.step);
  });
}

std::int64_t TrainingLoop::run() {
  for (bool is_last = false; !is_last;) {
    const UpdateMetrics metrics = update();
    if (log_) log_->add_update(metrics);
    observer_.updated(metrics, job_.last_step());
    writer_.poll();
    stop_if_diverged();
    const std::int64_t step = position_.step;
    is_last = step == job_.last_step() || liveness_.agree_to_stop();
    if (job_.data.eval && (is_due(job_.config.eval.every) || step == job_.data.total_steps)) evaluate_and_log();
    if (job_.data.test && step == job_.data.total_steps) test_and_log();
    if (step % updates_between_memory_lines == 1 || is_last) log_memory();
    // Weights that give no finite loss must not push the good checkpoints out.
    const bool is_sound = position_.non_finite_in_a_row == 0;
    if ((is_due(job_.config.checkpoint.every) && is_sound) || is_last) save();
  }
  writer_.finish();
  finish_log();
  return position_.step;
}

void TrainingLoop::finish_log() {
  world_.together([&] {
    if (log_) log_->finish();
  });
}

bool TrainingLoop::is_due(const Interval& interval) const {
  const auto by_share =
      static_cast<std::int64_t>(std::ceil(interval.share_of_run * static_cast<double>(job_.data.total_steps)));
  const std::int64_t every = interval.is_epoch ? job_.data.steps_per_epoch : std::max(interval.updates, by_share);
  return every > 0 && position_.step % every == 0;
}

UpdateMetrics TrainingLoop::update() {
  const auto start = std::chrono::steady_clock::now();
  const RunConfig& config = job_.config;
  const Elapsed elapsed{position_.step, position_.applied_updates, job_.data.total_steps};
  const std::int64_t step = ++position_.step;
  const FedBatch batch = feed_.feed(*job_.data.train, order_.batch(step), step);
  liveness_.entering("updating");
  liveness_.holding(step, [&] {
    std::vector<std::string> records;
    for (const MicroBatchPlan& micro_batch : batch.own) {
      for (const PlannedSample& planned : micro_batch) records.push_back(job_.data.train->origin(planned.index));
    }
    return records;
  });
  UpdateMetrics metrics{.step = step, .lr = learning_rate(config, elapsed), .tokens = batch.tokens, .skipped = true};
  metrics.least_rank_tokens = batch.least_rank_tokens;
  metrics.most_rank_tokens = batch.most_rank_tokens;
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
      writer_.release_state();
      engine_.state().update({.lr = metrics.lr,
                              .count = ++position_.applied_updates,
                              .gradient_scale = clipping_factor(metrics.grad_norm, config.optimizer.clip),
                              .weight_decay = weight_decay(config.optimizer, elapsed)});
      position_.non_finite_in_a_row = 0;
    }
  }
  metrics.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return metrics;
}

void TrainingLoop::stop_if_diverged() {
  const std::int64_t count = position_.non_finite_in_a_row;
  const bool is_cut_short = count > 0 && position_.step == job_.last_step();
  if (count < most_non_finite_in_a_row && !(is_cut_short && weights_are_ruined())) return;
  writer_.finish();
  finish_log();
  throw SharedError(
      ExitStatus::diverged,
      fmt::format(
          "the run diverged: by update {}, the loss or gradient of {} in a row was not finite. Lower optimizer.lr or "
          "raise schedule.warmup, in a "
          "new output.dir. The checkpoints here are untouched, and `keel export` makes one a model to start from.",
          position_.step, counted(count, "update")));
}

bool TrainingLoop::weights_are_ruined() {
  // The batch before the streak was fine once, so only the weights can spoil it.
  const std::int64_t step = position_.step - position_.non_finite_in_a_row;
  if (position_.applied_updates == 0) return true;
  const BatchTotals totals = engine_.compute_gradients(feed_.feed(*job_.data.train, order_.batch(step), step).workload);
  engine_.state().zero_gradients();
  return !std::isfinite(totals.loss_sum) || !std::isfinite(totals.gradient_norm);
}

void TrainingLoop::evaluate_and_log() {
  liveness_.entering("evaluating");
  const double loss = evaluate(engine_, feed_, *job_.data.eval, job_.config.eval.batches).loss;
  if (log_) log_->add_evaluation(position_.step, loss);
  observer_.evaluated(position_.step, loss);
}

void TrainingLoop::test_and_log() {
  liveness_.entering("evaluating");
  const double loss = evaluate(engine_, feed_, *job_.data.test, job_.config.eval.batches).loss;
  if (log_) log_->add_test(position_.step, loss);
  observer_.note(fmt::format("step {}  test loss {:.4f}", position_.step, loss));
}

void TrainingLoop::log_memory() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  const MemoryUse memory{largest_on_any_rank(world_, pool_.usage().peak_live),
                         largest_on_any_rank(world_, usage.ru_maxrss * 1024)};
  if (log_) log_->add_memory(position_.step, memory);
}

void TrainingLoop::save() {
  liveness_.entering("saving");
  if (log_) log_->sync();
  writer_.start({position_, job_.identity, job_.config.train.precision});
}

}  // namespace keel
