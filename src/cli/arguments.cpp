#include "cli/arguments.h"

#include <CLI/CLI.hpp>

#include "base/error.h"
#include "base/text.h"
#include "config/settings.h"

namespace keel {
namespace {

constexpr int most_ranks = 1'000'000;

void add_launch_options(CLI::App& app, LaunchOptions& launch) {
  app.add_option("-n,--ranks", launch.ranks, "Processes over all machines: 1, or all of the hostfile's slots")
      ->check(CLI::Range(1, most_ranks).description(""));
  auto* hostfile = app.add_option("--hostfile", launch.hostfile, "Machines, as lines of `HOST slots=N`");
  auto* include = app.add_option("--include", launch.include, "Use only these: HOST[:SLOT,...]@HOST...");
  auto* exclude = app.add_option("--exclude", launch.exclude, "Use all but these")->excludes(include);
  auto* machines = app.add_option("--machines", launch.machines, "GPUs: start keel once on each of this many machines")
                       ->check(CLI::Range(1, most_ranks).description(""))
                       ->excludes(hostfile, include, exclude);
  app.add_option("--machine-rank", launch.machine_rank, "This machine's number, from 0")->needs(machines);
  app.add_option("--master-addr", launch.master_address, "The address of machine 0")->needs(machines);
  app.add_option("--master-port", launch.master_port, "A free port there")
      ->capture_default_str()
      ->check(CLI::Range(1, 65535).description(""))
      ->needs(machines);
}

void add_run_command(CLI::App& app, RunCommand& command, Command& chosen) {
  app.add_option("RUN", command.run_file, "The run file")->required();
  app.add_option("OVERRIDES", command.overrides, "KEY=VALUE, such as parallel.zero=3");
  if (!command.trains) app.add_flag("--untrained", command.untrained, "Evaluate model.path, not the newest checkpoint");
  add_launch_options(app, command.launch);
  app.callback([&] { chosen = command; });
}

void add_generate(CLI::App& app, GenerateCommand& command, Command& chosen) {
  GenerationOptions& options = command.options;
  app.add_option("MODEL", command.model, "A model folder or hub id, or a finished run's output folder or run file")
      ->required();
  app.add_option("--prompt", options.prompt, "The text to continue");
  app.add_option("--max-tokens", options.max_tokens, "The most tokens to add")
      ->capture_default_str()
      ->check(CLI::Range(1, 10'000'000).description(""));
  app.add_option("--temperature", options.temperature, "0 takes the likeliest token")
      ->capture_default_str()
      ->check(CLI::Range(0.0, 1000.0).description(""));
  app.add_option("--seed", options.seed, "For sampling")->capture_default_str();
  app.add_flag("--echo", options.echo, "Print the prompt too");
  for (const std::string key : {"model.revision", "model.tokenizer", "train.precision", "device", "threads"}) {
    app.add_option_function<std::string>(
        "--" + key.substr(key.find('.') + 1),
        [&command, key](const std::string& value) { command.overrides.push_back(key + "=" + value); },
        "As " + key + " in a run file");
  }
  app.callback([&] { chosen = command; });
}

void add_tokenize(CLI::App& app, TokenizeCommand& command, Command& chosen) {
  app.add_option("MODEL", command.model, "A model folder, a tokenizer file or a hub id")->required();
  app.add_option("--revision", command.revision, "The branch, tag or commit of a hub id");
  app.callback([&] { chosen = command; });
}

void add_export(CLI::App& app, ExportCommand& command, Command& chosen) {
  app.add_option("SOURCE", command.source, "A checkpoint, or for the newest one an output folder or run file")
      ->required();
  app.add_option("FOLDER", command.destination, "A new or empty folder")->required();
  app.add_option("--precision", command.precision, "By default the run's")
      ->check(CLI::IsMember({"fp32", "bf16", "fp16"}));
  app.add_option("--file-size", command.file_size, "Cut the weights into files of at most this size")
      ->capture_default_str();
  app.callback([&] { chosen = command; });
}

}  // namespace

Command parse_command_line(const std::vector<std::string>& words) {
  Command chosen;
  RunCommand train;
  RunCommand eval{.trains = false};
  GenerateCommand generate;
  TokenizeCommand tokenize;
  ExportCommand exporting;
  CLI::App app("Pre-trains and fine-tunes language models.", "keel");
  app.set_version_flag("--version", "keel " KEEL_VERSION);
  app.require_subcommand(1);
  add_run_command(*app.add_subcommand("train", "Train. The same command again resumes"), train, chosen);
  add_run_command(*app.add_subcommand("eval", "Print the loss on data.eval as JSON"), eval, chosen);
  add_generate(*app.add_subcommand("generate", "Continue a prompt"), generate, chosen);
  add_tokenize(*app.add_subcommand("tokenize", "A JSON string a line in, a JSON array of ids a line out"), tokenize,
               chosen);
  add_export(*app.add_subcommand("export", "Turn a checkpoint into a Hugging Face folder"), exporting, chosen);
  app.add_subcommand("settings", "List the keys of a run file")->callback([&] {
    chosen = PrintCommand{settings_reference()};
  });

  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  if (words.empty()) throw bad_input("give a command: {}. See `keel --help`.", either(names));
  const bool names_command = std::ranges::count(names, words[0]) > 0;
  if (!names_command && !words[0].starts_with('-'))
    throw bad_input("unknown command `{}`. Use {}.", printable(words[0]), either(names));
  try {
    app.parse(std::vector(words.rbegin(), words.rend()));
  } catch (const CLI::CallForHelp&) {
    return PrintCommand{app.help()};
  } catch (const CLI::CallForVersion& version) {
    return PrintCommand{std::string(version.what()) + "\n"};
  } catch (const CLI::ParseError& error) {
    throw bad_input("{}. See `keel {}--help`.", error.what(), names_command ? words[0] + " " : "");
  }
  return chosen;
}

}  // namespace keel
