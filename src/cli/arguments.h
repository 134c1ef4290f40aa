#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cli/launch/launcher.h"
#include "train/generation_options.h"

namespace keel {

/// `train` or `eval`, the commands that run on several ranks.
struct RunCommand {
  bool trains = true;
  std::string run_file;
  std::vector<std::string> overrides;
  bool untrained = false;
  LaunchOptions launch;
};

struct GenerateCommand {
  std::string model;
  std::vector<std::string> overrides;  ///< The flags that stand for a run file's keys.
  GenerationOptions options;
};

struct TokenizeCommand {
  std::string model;
  std::string revision = "main";
};

struct ExportCommand {
  std::string source;
  std::string destination;
  std::optional<std::string> precision;
  std::string file_size = "5GB";
};

/// Help, the version or the table of settings.
struct PrintCommand {
  std::string text;
};

using Command = std::variant<PrintCommand, RunCommand, GenerateCommand, TokenizeCommand, ExportCommand>;

/// `words` are those after the program's name.
Command parse_command_line(const std::vector<std::string>& words);

}  // namespace keel
