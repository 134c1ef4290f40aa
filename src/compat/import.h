#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/run_file.h"

namespace keel {

/// What a command line says about a run.
struct RunRequest {
  std::vector<std::string> files;      ///< In any supported format, recognised by content.
  std::vector<std::string> flags;      ///< Megatron-LM's or Trainer's, with their values.
  std::vector<std::string> pairs;      ///< "key=value" in the keys of another tool's file.
  std::vector<std::string> overrides;  ///< "dotted.key=value"
  std::optional<std::string> script;   ///< The Python file of a launch line.
};

/// Sorts a command's words. Files come before any flag.
RunRequest sort_words(const std::vector<std::string>& words);

enum class ImportPurpose {
  run,   ///< A setting that the files call for but do not give is an error.
  plan,  ///< It is a remark.
  show,  ///< Likewise, and nothing is downloaded.
};

/// The one run that the request amounts to. Follow it with settle_batch().
RunFile import_run(const RunRequest& request, ImportPurpose purpose);

}  // namespace keel
