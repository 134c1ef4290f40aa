#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/files.h"
#include "config/run_config.h"

namespace keel {

/// A run's settings and where each came from.
struct RunFile {
  fs::path path;
  RunConfig config;
  /// For every key that was given: "file:line", or "the command line".
  std::map<std::string, std::string> origins;

  /// The key with its origin, for a message: "train.steps (run.yaml:3)".
  std::string cite(const std::string& key) const;
};

/// Reads the YAML file, then applies the "dotted.key=value" overrides. Each value is checked on its own;
/// validation.h checks them together.
RunFile read_run_file(const fs::path& path, const std::vector<std::string>& overrides);

/// The defaults with "dotted.key=value" overrides, for commands that take no run file.
RunFile run_from_overrides(const std::vector<std::string>& overrides);

}  // namespace keel
