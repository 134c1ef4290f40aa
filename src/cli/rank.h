#pragma once

#include <cstdio>
#include <functional>

#include "base/error.h"
#include "comm/placement.h"
#include "config/run_file.h"

namespace keel {

struct RankContext;

/// A command that runs on ranks.
struct RankJob {
  std::FILE* status;   ///< Where notes and progress go.
  std::string advice;  ///< Follows the message on a lost rank.
  /// Checks the settings as far as that can be done without knowing the ranks.
  std::function<RunFile()> read_run;
  /// Settles what depends on their number.
  std::function<void(RunFile&, int ranks)> settle;
  /// All ranks call it. The run is the context's.
  std::function<void(RunFile&, const RankContext&)> work;
};

/// Does one rank's part, under the watchdog. It reports any error itself, so that the user reads it once.
ExitStatus run_rank(const RankJob& job, const Placement& placement);

/// The exception being handled, as a message for the user with no stack trace.
Error current_error();

}  // namespace keel
