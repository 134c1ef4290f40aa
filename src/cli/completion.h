#pragma once

#include <string>
#include <vector>

namespace keel {

struct CommandWords {
  std::string name;
  std::string description;
  std::vector<std::string> flags;  ///< With their dashes.
  bool takes_settings = false;
};

/// A script for bash, zsh or fish that completes commands, flags, the keys of settings, and file names.
std::string completion_script(const std::string& shell, const std::vector<CommandWords>& commands);

}  // namespace keel
