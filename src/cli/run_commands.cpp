#include "cli/run_commands.h"

#include <csignal>

#include "base/text.h"
#include "cli/launch/environment.h"
#include "cli/launch/hostfile.h"
#include "cli/launch/launcher.h"
#include "cli/launch/supervisor.h"
#include "cli/plan_command.h"
#include "cli/rank.h"
#include "comm/layout.h"
#include "compat/batch_arithmetic.h"
#include "config/settings.h"
#include "config/validation.h"
#include "kernels/local_device.h"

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

}  // namespace

ExitStatus run_on_ranks(const RunCommand& command, const std::vector<std::string>& words) {
  // A reader of the progress lines that goes away must not end the training.
  std::signal(SIGPIPE, SIG_IGN);
  if (const std::optional<Placement> placement = placement_from_environment(environment_variable))
    return run_rank(command, *placement);

  RunFile run = import_run(command.request, ImportPurpose::run);
  validate(run);
  if (run.config.launch.ranks.value_or(1) == 1 && !run.config.launch.names_machines()) return run_rank(command, {});

  std::vector<std::string> rank_command{fs::read_symlink("/proc/self/exe")};
  rank_command.insert(rank_command.end(), words.begin(), words.end());
  Console console(command.trains ? stdout : stderr);
  const Launch launch = plan_launch(run, count_accelerators(run), rank_command, console);
  // What cannot work is refused before any rank starts.
  make_layout(run, launch.ranks, launch.ranks_per_machine);
  settle_batch(run, launch.ranks);
  if (command.trains) refuse_before_launch(run, launch);
  supervise(launch.processes, console);
  return ExitStatus::done;
}

void run_import(const ImportCommand& command, Console& console) {
  RunFile run = import_run(command.request, ImportPurpose::show);
  const LaunchConfig& launch = run.config.launch;
  // A hostfile that a config names may be on another machine; one that is named here must be right.
  const bool reads_hostfile = launch.hostfile && (run.is_overridden("launch.hostfile") || fs::exists(*launch.hostfile));
  const auto ranks = reads_hostfile ? count_slots(choose_hosts(launch, read_hostfile(*launch.hostfile))) : launch.ranks;
  const bool has_batch_size = run.is_given("train.micro_batch") || run.is_given("train.global_batch");
  settle_batch(run, has_batch_size ? ranks : std::nullopt);
  for (const std::string& remark : run.remarks) console.warn(remark);
  const Node settings = given_settings(run);
  console.result(command.as_json ? to_json(settings) + "\n" : as_run_file(settings));
}

}  // namespace keel
