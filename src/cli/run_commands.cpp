#include "cli/run_commands.h"

#include <csignal>

#include "base/text.h"
#include "cli/doctor/doctor.h"
#include "comm/layout.h"
#include "compat/batch_arithmetic.h"
#include "config/settings.h"
#include "config/validation.h"
#include "kernels/local_device.h"
#include "launch/environment.h"
#include "launch/hostfile.h"
#include "launch/launcher.h"
#include "launch/rank/rank.h"
#include "launch/supervisor/supervisor.h"
#include "run/admission.h"
#include "run/plugins/plugins.h"
#include "run/precision.h"

namespace keel {
namespace {

/// Sections on lines of their own, and their values in JSON, which is YAML too.
std::string as_run_file(const Node& settings) {
  std::string text;
  for (const Node& entry : settings.items) {
    text += entry.key + (entry.is_map() ? ":\n" : ": " + to_json(entry) + "\n");
    for (const Node& member : entry.items) text += fmt::format("  {}: {}\n", member.key, to_json(member));
  }
  return text;
}

/// What training and evaluation share.
RankJob job_on_ranks(const std::function<RunFile()>& read, const Registration& entries, bool resumes) {
  RankJob job{.status = stderr};
  job.read_run = [read, entries, resumes] {
    RunFile run = read();
    validate(run);
    load_plugins(run, entries);
    settle_precision(run, {.resumes = resumes});
    return run;
  };
  job.settle = [](RunFile& run, int ranks) { settle_batch(run, ranks); };
  job.admit = [](RunFile& run, const Launch& launch) {
    make_layout(run, launch.ranks, launch.ranks_per_machine);
    settle_batch(run, launch.ranks);
  };
  return job;
}

}  // namespace

ExitStatus run_job(const RankJob& job, const std::vector<std::string>& words) {
  // A reader of the progress lines that goes away must not end the training.
  std::signal(SIGPIPE, SIG_IGN);
  if (const std::optional<Placement> placement = placement_from_environment(environment_variable))
    return run_rank(job, *placement);

  RunFile run = job.read_run();
  const LaunchConfig& options = run.config.launch;
  if (options.ranks.value_or(1) == 1 && !options.names_machines() && options.max_restarts == 0)
    return run_rank(job, {});

  std::vector<std::string> rank_command{fs::read_symlink("/proc/self/exe")};
  rank_command.insert(rank_command.end(), words.begin(), words.end());
  Console console(job.status);
  Observer& observer = job.display.observer != nullptr ? *job.display.observer : console;
  const Launch launch = plan_launch(run, visible_devices(run), rank_command, observer);
  if (job.admit) job.admit(run, launch);
  supervise(launch.processes, observer, {run.config.parallel.timeout, options.max_restarts, job.advice});
  return ExitStatus::done;
}

RankJob training_job(const std::function<RunFile()>& read, const Registration& entries) {
  RankJob job = job_on_ranks(read, entries, /*resumes=*/true);
  job.status = stdout;
  job.advice = " The same command resumes from the last checkpoint.";
  job.work = [](RunFile& run, const RankContext& context) {
    choose_layout_together(run, DataUse::train, context);
    train_within_plan(run, context);
  };
  job.admit = [admit_layout = job.admit](RunFile& run, const Launch& launch) {
    admit_layout(run, launch);
    refuse_before_launch(run, launch);
  };
  return job;
}

RankJob job_for(const RunCommand& command) {
  const auto read = [&] { return import_run(command.request, ImportPurpose::run); };
  if (command.trains) return training_job(read, nullptr);
  RankJob job = job_on_ranks(read, nullptr, /*resumes=*/!command.untrained);
  job.work = [&](RunFile& run, const RankContext& context) {
    choose_layout_together(run, DataUse::evaluate, context);
    evaluate_as_planned(run, context, command.untrained);
  };
  return job;
}

RankJob job_for(const DoctorCommand& command) {
  return {.status = stderr,
          .read_run =
              [&] {
                RunFile run = import_run(command.request, ImportPurpose::show);
                load_plugins(run);
                settle_precision(run, {.resumes = false});
                return run;
              },
          .work = [](RunFile& /*run*/, const RankContext& context) { examine_ranks(context); }};
}

std::optional<std::int64_t> ranks_asked_for(const RunFile& run) {
  const LaunchConfig& launch = run.config.launch;
  // A hostfile that a config names may be on another machine; one that is named here must be right.
  const bool reads_hostfile = launch.hostfile && (run.is_overridden("launch.hostfile") || fs::exists(*launch.hostfile));
  return reads_hostfile ? count_slots(choose_hosts(launch, read_hostfile(*launch.hostfile))) : launch.ranks;
}

void run_import(const ImportCommand& command, Console& console) {
  RunFile run = import_run(command.request, ImportPurpose::show);
  const std::optional<std::int64_t> ranks = ranks_asked_for(run);
  const bool has_batch_size = run.is_given("train.micro_batch") || run.is_given("train.global_batch");
  settle_batch(run, has_batch_size ? ranks : std::nullopt);
  run.report_remarks(console);
  const Node settings = given_settings(run);
  console.result(command.as_json ? to_json(settings) + "\n" : as_run_file(settings));
}

}  // namespace keel
