#include "run/training.h"

#include <malloc.h>

#include "base/hash.h"
#include "base/text.h"
#include "checkpoint/export/model_export.h"
#include "checkpoint/non_finite_weights.h"
#include "config/settings.h"
#include "config/validation.h"
#include "run/precision.h"
#include "run/settings.h"

namespace keel {
namespace {

/// Everything that the run reads, checked.
struct Inputs {
  std::optional<ModelSource> model;
  std::optional<PretrainedWeights> weights;
  TrainingJob job;
  std::optional<Mesh> mesh;  ///< Until the engine takes it.
  std::int64_t planned_bytes = 0;
  bool model_has_changed = false;  ///< Since it was planned.
};

/// `model.balance_loss`, once `model.balance_if_asked` has had its say.
std::optional<double> balance_loss(const RunFile& run, const ModelSource& source) {
  const ModelConfig& model = run.config.model;
  const bool is_chosen = model.experts || (model.balance_loss && !run.is_tools_default("model.balance_loss"));
  if (!model.balance_if_asked || is_chosen || source.architecture().experts == 0) return model.balance_loss;
  const HfConfig text = source.config().has("text_config") ? source.config().object("text_config") : source.config();
  return text.flag("output_router_logits", false) ? std::nullopt : std::optional(0.0);
}

void describe_model(Inputs& inputs) {
  ModelSource& model = *inputs.model;
  TrainingJob& job = inputs.job;
  model.train_only_tokens_of(*job.data.train);
  job.model_files = model.files(job.data.train->stop_tokens());
  model.release_tokenizer();
  model.warn_if_read_otherwise_now(*job.data.train);
  job.identity[model_config_key] = model.config().fingerprint();
  model.decisions().record_in(job.identity);
}

void read_inputs(const RankContext& context, const Layout& layout, Inputs& inputs) {
  const RunConfig& config = context.run.config;
  ModelSource& model = inputs.model.emplace(context.run, context.observer);
  check_layout(model.architecture(), context.run, layout);

  TrainingJob& job = inputs.job;
  job = {.config = config, .data = open_data_for(context, DataUse::train, model)};
  job.config.data.seq_length = sequence_length(config, model.architecture());
  if (!config.train.steps) job.config.train.epochs = config.train.epochs.value_or(1);
  job.config.model.balance_loss = balance_loss(context.run, model);
  job.config.model.balance_if_asked = false;
  job.identity = fixed_settings(job.config);
  describe_model(inputs);
  job.identity[training_data_key] = job.data.train->fingerprint();
}

void open_weights(Inputs& inputs) {
  if (inputs.job.config.model.init != Init::pretrained) return;
  RunIdentity& identity = inputs.job.identity;
  if (const std::optional<SavedModel>& saved = inputs.model->saved()) {
    // Its weights are known by the run that made them, so a resumed run need not read them.
    Hasher origin;
    for (const auto& [key, value] : saved->label().identity) origin.add_field(key).add_field(value);
    identity[initial_weights_key] = origin.digest();
    // The other run may go on saving, which must not keep this one from resuming.
    if (!saved->follows_a_run()) identity[initial_step_key] = std::to_string(saved->label().position.step);
  } else {
    inputs.model_has_changed = inputs.model->download_weights();
    if (inputs.model_has_changed) describe_model(inputs);
    inputs.weights = inputs.model->weights();
    identity[initial_weights_key] = inputs.weights->fingerprint();
  }
}

void prepare_to_start(const RankContext& context, const OutputFolder& output, Inputs& inputs) {
  const auto& [run, placement, device, world, observer, liveness] = context;
  RunIdentity& identity = inputs.job.identity;
  if (inputs.model->saved() && run.config.model.init != Init::pretrained) {
    observer.warn(fmt::format("{} is random, so the weights in {} are not used. To fine-tune them, make it pretrained.",
                              run.cite("model.init"), run.config.model.path));
  } else if (inputs.model->saved()) {
    const Checkpoint saved = inputs.model->saved()->open(world, observer);
    world.together([&] { inputs.weights = inputs.model->weights(saved); });
    identity[initial_step_key] = std::to_string(saved.label().position.step);
    observer.note(fmt::format("Taking the weights of {}, with a new optimizer and schedule", saved.folder().string()));
  }
  world.together([&] {
    if (!world.is_first()) return;
    output.require_no_other_run(identity, run);
    output.record_identity(identity);
  });
}

void require_resumable(const Checkpoint& checkpoint, const TrainingJob& job, const RunFile& run) {
  require_same_run(checkpoint, job.identity, run);
  const std::int64_t step = checkpoint.label().position.step;
  if (step <= job.data.total_steps) return;
  throw bad_input("{} is already at update {}, past the {} of this run. Raise {}, or change {} to start anew.",
                  run.config.output.dir, step, counted(job.data.total_steps, "update"),
                  job.config.train.steps ? run.cite("train.steps") : run.cite("train.epochs"), run.cite("output.dir"));
}

/// Whether its frozen weights were rounded to another precision than the run now has.
bool holds_rounded_weights(const Checkpoint& checkpoint, const RunConfig& config) {
  const Precision stored = checkpoint.label().precision;
  return !checkpoint.frozen().empty() && stored != Precision::fp32 && stored != config.train.precision;
}

/// A folder's are open already.
void reopen_saved_weights(const RankContext& context, const Checkpoint& checkpoint, Inputs& inputs) {
  const std::optional<SavedModel>& saved = inputs.model->saved();
  if (!saved || inputs.job.config.model.init != Init::pretrained) return;
  fs::path folder = saved->files().parent_path();
  context.world.together([&] {
    if (!saved->follows_a_run()) return;
    folder = checkpoint_folder(folder.parent_path(), std::stoll(checkpoint.label().identity.at(initial_step_key)));
    if (fs::exists(folder)) return;
    throw bad_input(
        "{} has changed, so the frozen weights must be read again, but {} is gone. Restore it, or go on in "
        "the precision that the run had.",
        context.run.cite("train.precision"), folder.string());
  });
  const Checkpoint base = open_checkpoint(folder, context.world);
  context.world.together([&] { inputs.weights = inputs.model->weights(base); });
}

void load_run_state(const RankContext& context, const std::optional<Checkpoint>& checkpoint, Inputs& inputs,
                    ModelState& state) {
  if (!checkpoint || !holds_rounded_weights(*checkpoint, inputs.job.config))
    return load_state(context, checkpoint, inputs.weights, state);
  reopen_saved_weights(context, *checkpoint, inputs);
  load_state(context, std::nullopt, inputs.weights, state);
  load_trained_state(context, *checkpoint, state);
}

void prepare_to_resume(const RankContext& context, const OutputFolder& output, const Checkpoint& checkpoint,
                       TrainingJob& job) {
  context.world.together([&] { require_resumable(checkpoint, job, context.run); });
  // It has what only the start of the run could know. And it must not grow with keel's settings, as runs that began
  // from this one know it by its digest.
  job.identity = checkpoint.label().identity;
  output.set_aside_after(checkpoint.label().position.step, context.world);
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
  return fmt::format("{} ranks ({}{}{})", layout.ranks(), join(axes, " x "),
                     layout.expert > 1 ? fmt::format(", experts over {}", layout.expert) : "",
                     layout.shards > 1 ? fmt::format(", ZeRO-{}", layout.zero) : "");
}

void introduce(const RankContext& context, const Inputs& inputs, const Engine& engine) {
  const TrainingJob& job = inputs.job;
  const Model& model = engine.model();
  const std::string trained =
      model.frozen.empty() ? "" : fmt::format(", {} of them trained", with_commas(count_trained(model)));
  context.observer.note(
      fmt::format("Model: {}, {}, {}{}", job.config.model.path.empty() ? "model.config" : job.config.model.path,
                  inputs.model->architecture().family, counted(count_parameters(model), "parameter"), trained));
  if (const std::int64_t tokens = std::ssize(inputs.model->decisions().trained_tokens); tokens > 0)
    context.observer.note(fmt::format("       with the rows of {} that it has not learnt", counted(tokens, "token")));
  context.observer.note(fmt::format("Data:  {} of up to {}; {} of {}", counted(job.data.train->size(), "sample"),
                                    counted(job.data.train->longest(), "token"),
                                    counted(job.data.total_steps, "update"),
                                    counted(job.config.train.global_batch, "sample")));
  context.observer.note(
      fmt::format("Ranks: {}; {}", describe_ranks(engine.mesh().layout()), context.device.description()));
  // The job keeps the run's own setting, which is what the output folder records.
  context.observer.note(fmt::format("       {}; train.micro_batch={}{}", describe_precision(context.run),
                                    context.run.config.train.micro_batch,
                                    job.config.train.micro_batch == 0 ? " (the fastest that fits)" : ""));
}

Model model_of(const RankContext& context, const Layout& layout, const Inputs& inputs) {
  return build_model(inputs.model->architecture(), layout, context.world.rank(), inputs.job.config.model);
}

/// Returns the step that it reached.
std::int64_t run_updates(const RankContext& context, const Layout& layout, Inputs& inputs, const OutputFolder& output,
                         const std::optional<Checkpoint>& checkpoint) {
  const auto& [run, placement, device, world, observer, liveness] = context;
  const TrainingJob& job = inputs.job;
  if (device.trace() != nullptr) output.open_trace(*device.trace(), world);
  liveness.entering("loading");
  device.reserve(inputs.planned_bytes);
  Engine engine(model_of(context, layout, inputs), job.config, layout, world, device,
                make_optimizer(job.config.optimizer, *run.registry), *job.config.data.seq_length,
                std::move(inputs.mesh));
  engine.watch(liveness);
  const std::int64_t state_bytes = device.tensor_bytes().live;
  load_run_state(context, checkpoint, inputs, engine.state());
  if (checkpoint || inputs.weights) {
    const std::int64_t non_finite = warn_of_non_finite_weights(engine.state(), world, observer);
    if (!checkpoint && non_finite > 0) inputs.job.identity[inherited_non_finite_key] = std::to_string(non_finite);
  }
  // The thread that saves has a heap of its own, and would not reuse what loading has freed.
  ::malloc_trim(0);
  introduce(context, inputs, engine);
  if (checkpoint) output.reporter().note(fmt::format("Resuming from {}", checkpoint->folder().string()));

  TrainingLoop loop(context, job, engine, output, checkpoint ? checkpoint->label().position : RunPosition{});
  std::int64_t reached = 0;
  try {
    output.reword_errors_of([&] { reached = loop.run(); });
  } catch (const SharedError&) {
    throw;
  } catch (...) {
    // The loop's destructor waits for a save that is under way.
    liveness.failing();
    throw;
  }
  const std::int64_t state = world.largest(state_bytes);
  const std::int64_t peak = world.largest(device.tensor_bytes().peak);
  observer.note(fmt::format("Tensor memory of the fullest rank: {} of model state, {} at the peak", format_bytes(state),
                            format_bytes(peak)));
  return reached;
}

void export_final_model(const RankContext& context, const TrainingJob& job, const OutputFolder& output,
                        bool has_trained) {
  const bool is_adapter = output.holds_adapter();
  // As in PEFT, an adapter keeps its master weights.
  const Precision precision = is_adapter ? Precision::fp32 : job.config.train.precision;
  const std::string is_current = context.world.from_first(
      [&] { return last_export(output.model()) == Exported{job.data.total_steps, precision} ? "yes" : ""; });
  if (has_trained || is_current.empty()) {
    context.world.together([&] {
      if (has_trained || !context.world.is_first()) return;
      // train.steps may have been lowered to this checkpoint's.
      output.record_settings(job.config);
      MetricsLog(job.config.output, job.data.total_steps).finish();
    });
    // A signal that came with the last update does not keep a small model from being written.
    const auto earliest_stop = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    const auto should_stop = [&] {
      return context.liveness.is_asked_to_stop() && std::chrono::steady_clock::now() > earliest_stop;
    };
    // No earlier checkpoint may stand in for the last.
    const Checkpoint last =
        open_checkpoint(checkpoint_folder(output.checkpoints(), job.data.total_steps), context.world);
    context.world.together([&] { output.require_held(); });
    const ExportOptions options{.precision = precision,
                                .adapters_only = is_adapter,
                                .should_stop = should_stop,
                                .folder_name = output.reword(output.model().string())};
    if (!export_model(last, output.model(), options, context.world, output.reporter())) {
      return context.observer.note("Stopped in the export, after the last update was saved. To finish, run it again.");
    }
  }
  output.reporter().note(fmt::format("Finished {}. The {} is in {}", counted(job.data.total_steps, "update"),
                                     is_adapter ? "adapter" : "model", output.model().string()));
}

void train_in(const OutputFolder& output, const RankContext& context, const Layout& layout, Inputs& inputs) {
  const auto& [run, placement, device, world, observer, liveness] = context;
  const TrainingJob& job = inputs.job;
  // The logs find the folder by this setting.
  inputs.job.config.output.dir = output.path();
  const std::optional<Checkpoint> checkpoint = open_newest_checkpoint(output.path(), world, output.reporter());
  checkpoint ? prepare_to_resume(context, output, *checkpoint, inputs.job) : prepare_to_start(context, output, inputs);
  report_idle_settings(run, layout.shards, observer);

  const std::int64_t start = checkpoint ? checkpoint->label().position.step : 0;
  const std::int64_t step = start < job.last_step() ? run_updates(context, layout, inputs, output, checkpoint) : start;
  if (step < job.data.total_steps) {
    observer.note(fmt::format("Stopped after update {} of {}. To go on, run it again{}.", step, job.data.total_steps,
                              step < job.last_step() ? "" : " without " + run.cite("train.stop_after")));
    return;
  }
  liveness.entering("exporting");
  export_final_model(context, job, output, start < job.data.total_steps);
}

}  // namespace

void train(const RankContext& context, Admission& admission) {
  const auto& [run, placement, device, world, observer, liveness] = context;
  const Layout layout = agree_on_layout(context);
  Inputs inputs;
  first_rank_first(world, [&] { read_inputs(context, layout, inputs); });
  const TrainingJob& job = inputs.job;
  admission.admit(inputs.model->architecture(), job);
  first_rank_first(world, [&] { open_weights(inputs); });
  if (world.any(inputs.model_has_changed)) admission.admit(inputs.model->architecture(), job);
  require_same_inputs(world, job.config, {job.data.eval.get(), job.data.test.get()}, job.identity);
  inputs.mesh = connect_mesh(model_of(context, layout, inputs), layout, world, *job.config.data.seq_length);
  inputs.planned_bytes = admission.confirm();

  const std::string reason_to_merge = job.config.lora.rank ? inputs.model->reason_to_merge() : "";
  if (!reason_to_merge.empty()) observer.note("The result will be the merged model, as " + reason_to_merge);
  const bool gives_adapter = job.config.lora.rank && reason_to_merge.empty();
  const OutputFolder output(run, gives_adapter, world, observer);
  output.reword_errors_of([&] { train_in(output, context, layout, inputs); });
}

}  // namespace keel
