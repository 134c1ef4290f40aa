#include "data/run_data.h"

#include <cmath>

#include "base/numbers.h"

namespace keel {
namespace {

std::int64_t count_steps(const TrainConfig& train, std::int64_t per_epoch) {
  // The allowance keeps 1.1 epochs of 10 updates at 11.
  const double steps = std::ceil(train.epochs.value_or(1) * static_cast<double>(per_epoch) - 1e-6);
  return train.steps.value_or(std::max<std::int64_t>(1, static_cast<std::int64_t>(steps)));
}

void follow_settings(const DataConfig& data, DatasetOptions& options) {
  options.pack = data.pack;
  options.pack_whole = data.pack_whole;
  options.isolate_documents = data.isolate_documents;
  options.unusable = data.unusable;
  options.chat_template = data.chat_template;
  if (data.system) options.system = data.system->text;
  options.train_on_prompt = data.train_on_prompt;
  options.last_answer_only = data.last_answer_only;
  options.truncate = data.truncate;
  options.cache_folder = data.cache_dir ? fs::path(*data.cache_dir) : user_cache_folder() / "keel" / "tokens";
}

}  // namespace

RunData open_run_data(const RunFile& run, DataUse use, DatasetOptions options, Reporter& reporter) {
  const DataConfig& data = run.config.data;
  follow_settings(data, options);
  RunData opened{.shuffle = data.shuffle};
  if (use == DataUse::train) {
    opened.train = open_dataset(data.train.front(), options, reporter);
    opened.steps_per_epoch = divide_up(opened.train->size(), run.config.train.global_batch);
    opened.total_steps = count_steps(run.config.train, opened.steps_per_epoch);
  }
  options.keep_packed_tail = true;
  if (!data.eval.empty()) opened.eval = open_dataset(data.eval.front(), options, reporter);
  if (!data.test.empty() && use == DataUse::train) opened.test = open_dataset(data.test.front(), options, reporter);
  return opened;
}

}  // namespace keel
