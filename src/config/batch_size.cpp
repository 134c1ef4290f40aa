#include "config/batch_size.h"

#include "base/error.h"
#include "base/text.h"

namespace keel {

void settle_batch(RunFile& run, std::optional<std::int64_t> ranks) {
  TrainConfig& train = run.config.train;
  const ParallelConfig& parallel = run.config.parallel;
  if (!train.accumulation) return;
  // It sets the batch, which must not depend on the device.
  if (train.micro_batch == 0) train.micro_batch = 1;
  run.batch_follows_ranks = true;
  const std::int64_t per_copy = parallel.tensor * parallel.pipeline * parallel.context;
  // Ranks that do not divide are refused later, with their own arithmetic.
  if (ranks && *ranks % per_copy == 0) {
    const std::int64_t data_ranks = *ranks / per_copy;
    const std::int64_t passes = *train.accumulation * data_ranks;
    const std::string terms = fmt::format("{} {} x {}", run.cite("train.accumulation"), *train.accumulation,
                                          counted(data_ranks, "data rank"));
    if (!run.is_given("train.global_batch")) {
      run.assign("train.global_batch", Node::scalar(std::to_string(train.micro_batch * passes)),
                 fmt::format("micro-batch {} x {}", train.micro_batch, terms));
    } else if (!run.is_given("train.micro_batch") && train.global_batch % passes == 0) {
      run.assign("train.micro_batch", Node::scalar(std::to_string(train.global_batch / passes)),
                 "the global batch / " + terms);
    } else if (train.global_batch != train.micro_batch * passes && !run.is_overridden("train.micro_batch")) {
      throw bad_input(
          "{} is {}, but {} {} x {} = {}. Make them agree, change -n, or add train.global_batch={} to keep that size "
          "on any ranks.",
          run.cite("train.global_batch"), train.global_batch, run.cite("train.micro_batch"), train.micro_batch, terms,
          train.micro_batch * passes, train.global_batch);
    }
  }
  if (run.is_given("train.global_batch")) run.forget("train.accumulation");
}

}  // namespace keel
