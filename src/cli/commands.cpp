#include "cli/commands.h"

#include <unistd.h>

#include <csignal>
#include <iostream>

#include "checkpoint/adapters.h"
#include "checkpoint/export/model_export.h"
#include "cli/arguments.h"
#include "cli/check_command.h"
#include "cli/plan_command.h"
#include "cli/run_commands.h"
#include "cli/tokenize.h"
#include "compat/section.h"
#include "config/fields.h"
#include "hub/hub.h"
#include "launch/console.h"
#include "launch/rank/rank.h"
#include "launch/stop_request.h"
#include "methods/generation/generation.h"
#include "report/page.h"
#include "run/plugins/plugins.h"
#include "run/precision.h"
#include "train/output/output_folder.h"

namespace keel {
namespace {

/// A run's config file stands for its output folder.
fs::path resolve_run_file(const fs::path& path) {
  const bool is_config = fs::is_regular_file(path) && is_among(path.extension(), ".yaml .yml .json .txt");
  return is_config ? fs::path(import_run({.files = {path}}, ImportPurpose::show).config.output.dir) : path;
}

void run_report(const ReportCommand& command, Console& console) {
  std::vector<fs::path> folders;
  std::ranges::transform(command.folders, std::back_inserter(folders), resolve_run_file);
  const std::string page = render_report(folders);
  if (fs::exists(command.file) && !is_among(fs::path(command.file).extension(), ".html .htm")) {
    throw bad_input("{} exists and is no HTML page. Give -o another name.", command.file);
  }
  write_file_atomically(command.file, page);
  console.note("Wrote " + command.file);
}

std::unique_ptr<Tokenizer> fetch_tokenizer(const std::string& model, const std::string& revision, Console& console) {
  return load_tokenizer(locate_model(model, revision, {.tokenizer = true}, console));
}

void run_generate(const GenerateCommand& command, Console& console) {
  const fs::path source = resolve_run_file(command.model);
  RunFile run;
  // Only a run file that the user names may load code.
  if (source != command.model) {
    const RunConfig trained = import_run({.files = {command.model}}, ImportPurpose::show).config;
    run.config.plugins = trained.plugins;
    run.config.plugin_options = trained.plugin_options;
  }
  apply_overrides(run, command.overrides);
  const bool has_adapter = fs::exists(source / "adapter" / peft_config_name);
  const bool is_output_folder =
      !fs::exists(source / "config.json") && (source != command.model || fs::exists(source / "run.yaml"));
  if (is_output_folder && !has_adapter && !fs::exists(source / "model" / "config.json")) {
    throw bad_input(
        "the run in {} has not finished, so it has no model/. Make one from a checkpoint with `keel export`.",
        source.string());
  }
  run.config.model.path = is_output_folder && !has_adapter ? source / "model" : source;
  load_plugins(run);
  settle_precision(run, {.resumes = false});
  const Placement placement;
  const LocalDevice device(run, placement);
  const World world(placement, device.where());
  if (device.accelerator() != nullptr && precision_was_chosen(run))
    console.note("Computing in " + describe_precision(run));
  Liveness unwatched;
  const RankContext context{run, placement, device, world, console, unwatched};
  if (command.chats) return hold_chat(context, command.options, std::cin, ::isatty(STDIN_FILENO) != 0);
  generate(context, command.options);
}

void run_export(const ExportCommand& command, Console& console) {
  const fs::path destination = command.destination;
  if (!is_free_for_export(destination)) {
    throw bad_input("{} already exists. Give a new or empty folder.", command.destination);
  }
  ByteCount file_size;
  if (const Field size = field(file_size); !size.read(Node::scalar(command.file_size))) {
    throw bad_input("--file-size must be {}, but is `{}`.", size.expects, printable(command.file_size));
  }
  const World world({}, at::kCPU);
  const fs::path source = resolve_run_file(command.source);
  const std::optional<Checkpoint> checkpoint =
      is_checkpoint_folder(source) ? open_checkpoint(source, world) : open_newest_checkpoint(source, world, console);
  if (!checkpoint)
    throw bad_input("{} holds no checkpoint. Give a run's output folder, or one folder of its checkpoints/.",
                    source.string());
  const Precision precision = command.precision
                                  ? run_from_overrides({"train.precision=" + *command.precision}).config.train.precision
                              : command.adapters_only ? Precision::fp32
                                                      : checkpoint->label().precision;
  const bool has_adapters = !Adapters(*checkpoint).empty();
  if (!has_adapters && (command.merges || command.adapters_only)) {
    throw bad_input("{} was not trained with `lora`, so it has no adapters. Leave out --{}.",
                    checkpoint->folder().string(), command.merges ? "merge" : "adapter");
  }
  catch_stop_signals();
  const ExportOptions options{.precision = precision,
                              .file_bytes = file_size.bytes,
                              .adapters_only = command.adapters_only,
                              .should_stop = stop_was_requested};
  if (!export_model(*checkpoint, destination, options, world, console)) {
    console.note("Stopped. Nothing was exported.");
    return obey_stop_signal();
  }
  console.note(fmt::format("Exported {} to {}{}", checkpoint->folder().string(), command.destination,
                           has_adapters && !command.adapters_only ? ", with its adapters merged in" : ""));
}

ExitStatus run_command(const Command& command, const std::vector<std::string>& words) {
  if (const auto* run = std::get_if<RunCommand>(&command)) return run_job(job_for(*run), words);
  if (const auto* check = std::get_if<CheckCommand>(&command)) return run_check(*check);
  if (const auto* doctor = std::get_if<DoctorCommand>(&command)) return run_job(job_for(*doctor), words);
  Console console(stderr);
  if (const auto* plan = std::get_if<PlanCommand>(&command)) run_plan(*plan, console);
  if (const auto* print = std::get_if<PrintCommand>(&command)) console.result(print->text);
  if (const auto* generating = std::get_if<GenerateCommand>(&command)) run_generate(*generating, console);
  if (const auto* exporting = std::get_if<ExportCommand>(&command)) run_export(*exporting, console);
  if (const auto* importing = std::get_if<ImportCommand>(&command)) run_import(*importing, console);
  if (const auto* report = std::get_if<ReportCommand>(&command)) run_report(*report, console);
  if (const auto* tokenizing = std::get_if<TokenizeCommand>(&command)) {
    tokenize_lines(*fetch_tokenizer(tokenizing->model, tokenizing->revision, console), STDIN_FILENO, console);
  }
  if (const auto* preprocessing = std::get_if<PreprocessCommand>(&command)) {
    for (const std::string& flag : preprocessing->idle_flags) console.warn(flag + " has no effect here.");
    preprocess(preprocessing->options, *fetch_tokenizer(preprocessing->tokenizer, "main", console), console);
  }
  return ExitStatus::done;
}

}  // namespace

ExitStatus run_command_line(const std::vector<std::string>& words) {
  // A limit on the size of files then gives an ordinary error.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return run_command(parse_command_line(words), words);
  } catch (const std::exception&) {
    const Error error = current_error();
    Console(stderr).error(error.what());
    return error.status();
  }
}

}  // namespace keel
