#include "cli/commands.h"

#include <unistd.h>

#include <csignal>

#include "checkpoint/model_export.h"
#include "cli/arguments.h"
#include "cli/console.h"
#include "cli/launch/environment.h"
#include "cli/launch/supervisor.h"
#include "cli/rank.h"
#include "cli/tokenize.h"
#include "config/fields.h"
#include "config/validation.h"
#include "hub/hub.h"
#include "train/generation.h"
#include "train/output_folder.h"

namespace keel {
namespace {

/// A run file stands for its output folder.
fs::path resolve_run_file(const fs::path& path) {
  const bool is_run_file = path.extension() == ".yaml" || path.extension() == ".yml";
  return is_run_file && !fs::is_directory(path) ? fs::path(read_run_file(path, {}).config.output.dir) : path;
}

ExitStatus run_on_ranks(const RunCommand& command, const std::vector<std::string>& words) {
  // A reader of the progress lines that goes away must not end the training.
  std::signal(SIGPIPE, SIG_IGN);
  if (const std::optional<Placement> placement = placement_from_environment(environment_variable)) {
    if (!is_supervised()) require_no_second_launch(command.launch, *placement);
    return run_rank(command, *placement);
  }
  if (command.launch.is_one_process()) return run_rank(command, {});

  const RunFile run = read_run_file(command.run_file, command.overrides);
  validate(run);
  std::vector<std::string> rank_command{fs::read_symlink("/proc/self/exe")};
  rank_command.insert(rank_command.end(), words.begin(), words.end());
  const Launch launch = plan_launch(command.launch, count_accelerators(run), rank_command);
  // A layout that cannot work is refused before any rank starts.
  make_layout(run, launch.ranks, launch.ranks_per_machine);
  Console console(command.trains ? stdout : stderr);
  supervise(launch.processes, console);
  return ExitStatus::done;
}

void run_generate(const GenerateCommand& command, Console& console) {
  RunFile run = run_from_overrides(command.overrides);
  const fs::path source = resolve_run_file(command.model);
  const bool is_output_folder =
      !fs::exists(source / "config.json") && (source != command.model || fs::exists(source / "run.yaml"));
  if (is_output_folder && !fs::exists(source / "model")) {
    throw bad_input(
        "the run in {} has not finished, so it has no model/. Make one from a checkpoint with `keel export`.",
        source.string());
  }
  run.config.model.path = is_output_folder ? source / "model" : source;
  const Placement placement;
  const Device device(run, placement);
  const World world(placement, device.where());
  generate({run, placement, device, world, console}, command.options);
}

void run_export(const ExportCommand& command, Console& console) {
  fs::path destination = fs::weakly_canonical(fs::absolute(command.destination));
  if (!destination.has_filename()) destination = destination.parent_path();
  if (fs::exists(destination) && !(fs::is_directory(destination) && fs::is_empty(destination))) {
    throw bad_input("{} already exists. Give a new or empty folder.", command.destination);
  }
  ByteCount file_size;
  if (const Field size = field(file_size); !size.read({{command.file_size}})) {
    throw bad_input("--file-size must be {}, but is `{}`.", size.expects, printable(command.file_size));
  }
  const World world({}, at::kCPU);
  const fs::path source = resolve_run_file(command.source);
  const std::optional<Checkpoint> checkpoint =
      fs::exists(source / "manifest.json") ? Checkpoint(source) : open_newest_checkpoint(source, world);
  if (!checkpoint)
    throw bad_input("{} holds no checkpoint. Give a run's output folder, or one folder of its checkpoints/.",
                    source.string());
  const Precision precision = command.precision
                                  ? run_from_overrides({"train.precision=" + *command.precision}).config.train.precision
                                  : checkpoint->label().precision;
  export_model(*checkpoint, destination, {precision, file_size.bytes}, world);
  console.note(fmt::format("Exported {} to {}", checkpoint->folder().string(), command.destination));
}

ExitStatus run_command(const Command& command, const std::vector<std::string>& words) {
  if (const auto* run = std::get_if<RunCommand>(&command)) return run_on_ranks(*run, words);
  Console console(stderr);
  if (const auto* print = std::get_if<PrintCommand>(&command)) console.result(print->text);
  if (const auto* generating = std::get_if<GenerateCommand>(&command)) run_generate(*generating, console);
  if (const auto* exporting = std::get_if<ExportCommand>(&command)) run_export(*exporting, console);
  if (const auto* tokenizing = std::get_if<TokenizeCommand>(&command)) {
    const fs::path path = locate_model(tokenizing->model, tokenizing->revision, {.tokenizer = true}, console);
    tokenize_lines(*load_tokenizer(path), STDIN_FILENO, console);
  }
  return ExitStatus::done;
}

}  // namespace

ExitStatus run_command_line(const std::vector<std::string>& words) {
  try {
    return run_command(parse_command_line(words), words);
  } catch (const std::exception&) {
    const Error error = current_error();
    Console(stderr).error(error.what());
    return error.status();
  }
}

}  // namespace keel
