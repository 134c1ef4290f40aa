#include "run/admission.h"

#include <malloc.h>

#include "base/text.h"
#include "checkpoint/checkpoint_folders.h"
#include "launch/environment.h"
#include "plan/clusters.h"
#include "plan/display.h"
#include "plan/search/micro_batch.h"
#include "run/evaluation.h"
#include "run/training.h"

namespace keel {
namespace {

/// For work whose findings the run will report when it does that work itself.
class ProgressOnly final : public Reporter {
 public:
  explicit ProgressOnly(Reporter& shown) : shown_(shown) {}
  void progress(std::string_view task, std::int64_t done, std::int64_t total) override {
    shown_.progress(task, done, total);
  }

 private:
  Reporter& shown_;
};

Error refusal_with_remedy(const RunFile& run, const Job& job, Rehearser& rehearser) {
  return refusal(make_plan(job, rehearser), find_remedy(run, job, rehearser));
}

/// Short samples make small micro-batches, so only a run that would not fit even with those is refused here.
void refuse_whatever_the_data(const RunFile& run, const Cluster& cluster) {
  // The ranks say what there is to say of the model.
  Reporter silent;
  const ModelSource model(run, silent);
  const Job job = job_for_model(run, model, cluster);
  Job shortest = job;
  shortest.longest = 1;
  shortest.decoding_bytes = 0;
  shortest.config.train.global_batch = 1;
  Rehearser rehearser(cluster, run.config.kernels);
  if (!make_plan(shortest, rehearser).fits()) throw refusal_with_remedy(run, job, rehearser);
}

/// The checkpoints that the run has yet to write, or one more.
std::int64_t count_saves(const TrainingJob& job) {
  const std::vector<std::int64_t> saved = list_checkpoints(fs::path(job.config.output.dir) / checkpoints_name);
  const std::int64_t left = job.last_step() - (saved.empty() ? 0 : saved.back());
  const Interval& every = job.config.checkpoint.every;
  const auto by_share = static_cast<std::int64_t>(every.share_of_run * static_cast<double>(job.data.total_steps));
  const std::int64_t interval = every.is_epoch ? job.data.steps_per_epoch : std::max(every.updates, by_share);
  return left <= 0 ? 0 : interval > 0 ? divide_up(left, interval) : 1;
}

/// From samples spread over the whole.
std::int64_t mean_length(const Dataset& samples) {
  const std::int64_t count = std::min<std::int64_t>(samples.size(), 256);
  std::int64_t tokens = 0;
  for (std::int64_t i = 0; i < count; ++i) tokens += samples.sample_size(i * samples.size() / count).tokens;
  return count > 0 ? divide_up(tokens, count) : 0;
}

void describe_data(const RunData& data, Job& job) {
  job.longest = longest_sample(data);
  job.decoding_bytes = decoding_bytes(data);
  job.mean_length = mean_length(data.train ? *data.train : *data.eval);
}

/// Ranks may have different memory free, and what fits the poorest fits all.
std::int64_t smallest_on_any_rank(const World& world, std::int64_t size) { return -world.largest(-size); }

class PlannedAdmission final : public Admission {
 public:
  PlannedAdmission(RunFile& run, const RankContext& context)
      : run_(run), context_(context), given_micro_batch_(run.config.train.micro_batch) {}

  void admit(const Architecture& architecture, const TrainingJob& training) override {
    const World& world = context_.world;
    // Tokenising leaves freed memory in the process.
    ::malloc_trim(0);
    run_.config.train.micro_batch = given_micro_batch_;
    std::optional<Rehearser> rehearser;
    world.together([&] {
      Job job = make_job(run_, architecture, running_cluster(run_, context_.placement, context_.device));
      describe_data(training.data, job);
      for (const auto& [name, contents] : training.model_files) job.data_bytes += std::ssize(contents);
      plan_ = plan_with_micro_batch(job, rehearser.emplace(job.cluster, job.config.kernels));
    });
    agree_or_refuse(*rehearser);
    world.together([&] {
      const std::int64_t saves = context_.placement.local_rank == 0 ? count_saves(training) : 0;
      if (saves > 0) require_disk_space(plan_, saves, world.is_first());
      if (world.is_first()) check_schedule(plan_.job, *rehearser);
    });
    announce();
  }

  std::int64_t confirm() override {
    if (const Accelerator* accelerator = context_.device.accelerator()) {
      limit_to_free_memory(plan_.job.cluster, *accelerator, own_memory().communicators);
      if (context_.world.any(!plan_.fits())) plan_again();
    }
    return own_memory().reserved;
  }

 private:
  const RankMemory& own_memory() const { return plan_.kind_of(context_.world.rank()).memory; }

  void plan_again() {
    const std::int64_t planned = plan_.job.config.train.micro_batch;
    Rehearser rehearser(plan_.job.cluster, run_.config.kernels);
    context_.world.together([&] {
      if (!plan_.fits() && plan_.job.chooses_micro_batch) plan_ = plan_with_micro_batch(plan_.job, rehearser);
    });
    agree_or_refuse(rehearser);
    context_.world.together([&] {
      if (context_.world.is_first()) check_schedule(plan_.job, rehearser);
    });
    context_.observer.note(fmt::format("Less memory is free than planned, so train.micro_batch falls from {} to {}.",
                                       planned, run_.config.train.micro_batch));
    announce();
  }

  void agree_or_refuse(Rehearser& rehearser) {
    const World& world = context_.world;
    const std::int64_t size = smallest_on_any_rank(world, plan_.job.config.train.micro_batch);
    world.together([&] {
      // A size that the run gives stays. If ranks were given different ones, a later check names them.
      if (!plan_.job.chooses_micro_batch || size == plan_.job.config.train.micro_batch) return;
      plan_.job.config.train.micro_batch = size;
      plan_ = make_plan(plan_.job, rehearser);
    });
    run_.config.train.micro_batch = plan_.job.config.train.micro_batch;
    // One rank's search is enough.
    const std::optional<World::Report> first_short = world.first_report(plan_.fits() ? "" : "short");
    if (!first_short) return;
    world.together([&] {
      if (first_short->rank == world.rank()) throw refusal(plan_, find_remedy(run_, plan_.job, rehearser));
    });
  }

  void announce() const {
    const RankMemory& fullest = plan_.fullest().memory;
    context_.observer.note(fmt::format("Plan:  {} on the fullest rank, {} of it in tensors",
                                       format_bytes(fullest.peak()), format_bytes(fullest.tensors.total)));
  }

  RunFile& run_;
  const RankContext& context_;
  std::int64_t given_micro_batch_;
  Plan plan_;
};

/// Evaluation needs less memory than training, so it is never refused by this plan.
std::int64_t micro_batch_for_evaluation(const RankContext& context, const Architecture& architecture,
                                        const RunData& data) try {
  Job job = make_job(context.run, architecture, running_cluster(context.run, context.placement, context.device));
  describe_data(data, job);
  Rehearser rehearser(job.cluster, job.config.kernels);
  return plan_with_micro_batch(job, rehearser).job.config.train.micro_batch;
} catch (const Error&) {
  // Settings with which it could not train do not keep a model from being evaluated.
  return 1;
}

}  // namespace

void refuse_before_launch(const RunFile& run, const Launch& launch) {
  // Ranks on accelerators or on other machines must see for themselves.
  if (run.config.parallel.automatic || run.config.launch.hostfile || find_device(run)) return;
  refuse_whatever_the_data(run, starting_cluster(run, launch.ranks));
}

void choose_layout_together(RunFile& run, DataUse use, const RankContext& context) {
  const std::string choice = context.world.from_first([&]() -> std::string {
    if (!run.config.parallel.automatic) return "";
    ProgressOnly quiet(context.observer);
    ModelSource model(run, quiet);
    Job job = job_for_model(run, model, running_cluster(run, context.placement, context.device));
    if (use == DataUse::train) describe_data(open_run_data(run, use, dataset_options(run.config, model), quiet), job);
    Rehearser rehearser(job.cluster, run.config.kernels);
    // If nothing fits, the run's own settings are refused once the data is known.
    const std::optional<Proposal> chosen = choose_automatically(run, job, rehearser);
    if (!chosen) return "";
    context.observer.note(describe_choice(chosen->changes));
    return as_overrides(chosen->changes);
  });
  run.forget("parallel.auto");
  if (choice.empty()) return;
  for (const std::string& word : split(choice, ' ')) {
    for (const Assignment& change : read_override(word))
      run.assign({change.key, change.value, "chosen by parallel: auto"});
  }
}

void train_within_plan(RunFile& run, const RankContext& context) {
  context.world.together([&] {
    const bool was_checked = is_supervised() && context.device.accelerator() == nullptr && !run.config.launch.hostfile;
    if (context.world.is_first() && !was_checked)
      refuse_whatever_the_data(run, running_cluster(run, context.placement, context.device));
  });
  PlannedAdmission admission(run, context);
  train(context, admission);
}

void evaluate_as_planned(RunFile& run, const RankContext& context, bool untrained) {
  evaluate_run(context, untrained, [&](const Architecture& architecture, const RunData& data) {
    std::int64_t& size = run.config.train.micro_batch;
    if (size == 0) size = smallest_on_any_rank(context.world, micro_batch_for_evaluation(context, architecture, data));
  });
}

}  // namespace keel
