#include "config/validation.h"

#include "base/error.h"
#include "config/settings.h"

namespace keel {

void validate(const RunFile& run) {
  const RunConfig& config = run.config;
  if (config.model.path.empty()) {
    throw bad_input("{}: model.path is missing. Give a Hugging Face folder or hub id.", run.path.string());
  }
  if (config.data.train.empty()) {
    throw bad_input("{}: data.train is missing. Give the file to train on.", run.path.string());
  }
  if (config.train.steps && config.train.epochs) {
    throw bad_input("{} and {} both set the length of the run. Remove one, or set it to null.", run.cite("train.steps"),
                    run.cite("train.epochs"));
  }
  if (config.schedule.min_lr > config.optimizer.lr) {
    throw bad_input("{} is above {}. Lower it to {} or less.", run.cite("schedule.min_lr"), run.cite("optimizer.lr"),
                    config.optimizer.lr);
  }
  if (config.train.precision == Precision::fp16) {
    throw bad_input("{}: this version cannot train in fp16, which needs loss scaling. Use bf16 or fp32.",
                    run.cite("train.precision"));
  }
  if (config.parallel.expert != 1) {
    throw bad_input("{}: this version has no models with experts. Set it to 1.", run.cite("parallel.expert"));
  }
}

void warn_of_idle_settings(const RunFile& run, int replicas, Reporter& reporter) {
  RunConfig config = run.config;
  RunConfig defaults;
  const std::vector<Setting> given = settings_of(config);
  const std::vector<Setting> usual = settings_of(defaults);
  const auto idle_if = [&](bool idle, const std::string& key, const char* reason) {
    const auto index = std::ranges::find(given, key, &Setting::key) - given.begin();
    if (idle && given.at(index).field.show() != usual.at(index).field.show()) {
      reporter.warn(fmt::format("{} has no effect: {}.", run.cite(key), reason));
    }
  };
  const bool sgd = config.optimizer.name == OptimizerName::sgd;
  const ParallelConfig& parallel = config.parallel;
  idle_if(sgd, "optimizer.betas", "the optimizer is sgd");
  idle_if(sgd, "optimizer.eps", "the optimizer is sgd");
  idle_if(!sgd, "optimizer.momentum", "the optimizer is not sgd");
  idle_if(config.schedule.kind == ScheduleKind::constant, "schedule.min_lr", "the schedule is constant");
  idle_if(!config.data.eval, "eval.every", "data.eval is not set");
  idle_if(fs::exists(config.model.path), "model.revision", "model.path is a folder, not a hub id");
  idle_if(parallel.tensor == 1, "parallel.sequence", "parallel.tensor is 1");
  idle_if(parallel.pipeline == 1, "parallel.interleave", "parallel.pipeline is 1");
  idle_if(replicas == 1, "parallel.zero", "there is only one data-parallel rank to shard over");
  idle_if(parallel.zero == 0, "parallel.shard_within", "parallel.zero is 0");
  idle_if(config.memory.recompute == Recompute::none, "memory.recompute_layers", "memory.recompute is none");
  idle_if(config.memory.offload == Offload::none, "memory.offload_dir", "memory.offload is none");
  idle_if(true, "parallel.timeout", "this version does not watch for stalled ranks");
}

}  // namespace keel
