#include "train/training.h"

#include "base/hash.h"
#include "base/text.h"
#include "checkpoint/model_export.h"
#include "config/settings.h"
#include "config/validation.h"
#include "train/training_loop.h"

namespace keel {
namespace {

/// Everything that the run reads, checked.
struct Inputs {
  std::optional<ModelSource> model;
  std::optional<PretrainedWeights> weights;
  std::unique_ptr<Dataset> train_data;
  std::unique_ptr<Dataset> eval_data;
  TrainingJob job;
};

std::int64_t count_steps(const TrainConfig& train, std::int64_t samples) {
  const auto per_epoch = static_cast<double>(divide_up(samples, train.global_batch));
  // The allowance keeps 1.1 epochs of 10 updates at 11.
  return train.steps.value_or(std::max<std::int64_t>(1, std::ceil(train.epochs.value_or(1) * per_epoch - 1e-6)));
}

void read_inputs(const RankContext& context, const Layout& layout, Inputs& inputs) {
  const RunConfig& config = context.run.config;
  ModelSource& model = inputs.model.emplace(config.model, context.observer);
  check_layout(model.architecture(), context.run, layout);
  // A misspelt path should not wait for a download.
  File::open(config.data.train);
  if (config.data.eval) File::open(*config.data.eval);
  if (config.model.init == Init::pretrained) inputs.weights = model.weights();
  inputs.train_data = open_run_data(context, DataUse::train, model);
  if (config.data.eval) inputs.eval_data = open_run_data(context, DataUse::evaluate, model);

  TrainingJob& job = inputs.job;
  job = {.config = config,
         .train_data = inputs.train_data.get(),
         .eval_data = inputs.eval_data.get(),
         .total_steps = count_steps(config.train, inputs.train_data->size()),
         .model_files = model.files()};
  job.config.data.seq_length = sequence_length(config, model.architecture());
  if (!config.train.steps) job.config.train.epochs = config.train.epochs.value_or(1);
  job.identity = fixed_settings(job.config);
  job.identity[model_config_key] = model.config().fingerprint();
  job.identity[training_data_key] = inputs.train_data->fingerprint();
  if (inputs.weights) job.identity[initial_weights_key] = inputs.weights->fingerprint();
}

/// Ranks that read different files would enter different collectives.
void require_same_inputs(const World& world, const TrainingJob& job) {
  // Paths and threads may differ between machines.
  RunConfig shared = job.config;
  shared.model = {};
  shared.data = {};
  shared.output = {};
  shared.memory.offload_dir = shared.memory.offload_dir ? "set" : "";
  shared.threads.reset();
  Hasher hasher;
  hasher.add_field(to_yaml(shared)).add_field(job.eval_data != nullptr ? job.eval_data->fingerprint() : "");
  for (const auto& [key, value] : job.identity) hasher.add_field(value);
  const std::vector<std::string> digests = world.gather_text(hasher.digest());
  const auto odd = std::ranges::find_if(digests, [&](const std::string& digest) { return digest != digests.front(); });
  if (odd == digests.end()) return;
  throw SharedError(
      ExitStatus::bad_input,
      fmt::format("rank {} read other settings, data or model files than rank 0. Give every machine the same.",
                  odd - digests.begin()));
}

void require_resumable(const Checkpoint& checkpoint, const TrainingJob& job, const RunFile& run) {
  require_same_run(checkpoint, job.identity, run);
  const std::int64_t step = checkpoint.label().position.step;
  if (step <= job.total_steps) return;
  throw bad_input("{} is already at update {}, past the {} of this run. Raise {}, or change {} to start anew.",
                  run.config.output.dir, step, counted(job.total_steps, "update"),
                  run.cite(job.config.train.steps ? "train.steps" : "train.epochs"), run.cite("output.dir"));
}

std::string describe_ranks(const Layout& layout) {
  std::vector<std::string> axes;
  for (const auto& [name, size] : {std::pair{"data", layout.data},
                                   {"tensor", layout.tensor},
                                   {"pipeline", layout.pipeline},
                                   {"context", layout.context}}) {
    if (size > 1) axes.push_back(fmt::format("{} {}", name, size));
  }
  if (axes.empty()) return "1 rank";
  return fmt::format("{} ranks ({}{})", layout.ranks(), join(axes, " x "),
                     layout.shards > 1 ? fmt::format(", ZeRO-{}", layout.zero) : "");
}

void introduce(const RankContext& context, const Inputs& inputs, const Engine& engine) {
  const TrainingJob& job = inputs.job;
  context.observer.note(fmt::format("Model: {}, {}, {}", job.config.model.path, inputs.model->architecture().family,
                                    counted(count_parameters(engine.model()), "parameter")));
  context.observer.note(fmt::format("Data:  {} of up to {}; {} of {}", counted(job.train_data->size(), "sample"),
                                    counted(job.train_data->longest(), "token"), counted(job.total_steps, "update"),
                                    counted(job.config.train.global_batch, "sample")));
  context.observer.note(
      fmt::format("Ranks: {}; {}", describe_ranks(engine.mesh().layout()), context.device.description()));
}

std::int64_t largest_on_any_rank(const World& world, std::int64_t value) {
  for (const std::string& text : world.gather_text(std::to_string(value)))
    value = std::max<std::int64_t>(value, std::stoll(text));
  return value;
}

void run_updates(const RankContext& context, const Layout& layout, const Inputs& inputs, const OutputFolder& output,
                 const std::optional<Checkpoint>& checkpoint) {
  const auto& [run, placement, device, world, observer] = context;
  const TrainingJob& job = inputs.job;
  Engine engine(build_model(inputs.model->architecture(), layout, layout.coordinates(world.rank()).tensor,
                            job.config.model.dropout),
                job.config, layout, world, device, make_optimizer(job.config.optimizer),
                typical_length(*job.train_data));
  const std::int64_t state_bytes = device.pool().usage().live;
  load_state(context, checkpoint, inputs.weights, engine.state());
  introduce(context, inputs, engine);
  if (checkpoint) observer.note(fmt::format("Resuming from {}", checkpoint->folder().string()));

  TrainingLoop(context, job, engine, output, checkpoint ? checkpoint->label().position : RunPosition{}).run();
  if (!device.where().is_cpu()) return;
  const std::int64_t state = largest_on_any_rank(world, state_bytes);
  const std::int64_t peak = largest_on_any_rank(world, device.pool().usage().peak_live);
  observer.note(fmt::format("Tensor memory of the fullest rank: {} of model state, {} at the peak", format_bytes(state),
                            format_bytes(peak)));
}

void export_final_model(const RankContext& context, const TrainingJob& job, const OutputFolder& output,
                        bool has_trained) {
  std::string is_current;
  context.world.together(
      [&] { is_current = context.world.is_first() && exported_step(output.model()) == job.total_steps ? "yes" : ""; });
  if (has_trained || context.world.gather_text(is_current).front().empty()) {
    const std::optional<Checkpoint> checkpoint = open_newest_checkpoint(job.config.output.dir, context.world);
    export_model(checkpoint.value(), output.model(), {.precision = job.config.train.precision}, context.world);
  }
  context.observer.note(
      fmt::format("Finished {}. The model is in {}", counted(job.total_steps, "update"), output.model().string()));
}

}  // namespace

void train(const RankContext& context) {
  const auto& [run, placement, device, world, observer] = context;
  const Layout layout = agree_on_layout(context);
  Inputs inputs;
  first_rank_first(world, [&] { read_inputs(context, layout, inputs); });
  const TrainingJob& job = inputs.job;
  require_same_inputs(world, job);

  const OutputFolder output(run, world);
  const std::optional<Checkpoint> checkpoint = open_newest_checkpoint(job.config.output.dir, world);
  if (checkpoint) world.together([&] { require_resumable(*checkpoint, job, run); });
  warn_of_idle_settings(run, layout.replicas(), observer);

  const std::int64_t start = checkpoint ? checkpoint->label().position.step : 0;
  if (start < job.last_step()) run_updates(context, layout, inputs, output, checkpoint);
  if (const std::int64_t step = std::max(start, job.last_step()); step < job.total_steps) {
    observer.note(fmt::format("Stopped after update {} of {}. To go on, run it again without {}.", step,
                              job.total_steps, run.cite("train.stop_after")));
    return;
  }
  export_final_model(context, job, output, start < job.total_steps);
}

}  // namespace keel
