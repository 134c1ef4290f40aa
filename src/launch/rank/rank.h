#pragma once

#include <cstdio>
#include <functional>
#include <string>

#include "base/error.h"
#include "comm/placement.h"
#include "config/run_file.h"
#include "launch/rank/rank_output.h"

namespace keel {

struct Launch;
struct RankContext;

/// A command that runs on ranks.
struct RankJob {
  std::FILE* status;                   ///< Where notes and progress go.
  std::string advice;                  ///< Follows the message on a lost rank.
  std::string version = KEEL_VERSION;  ///< All ranks must have the same.
  /// Checks the settings as far as that can be done without knowing the ranks.
  std::function<RunFile()> read_run;
  /// Optional. In the supervisor, refuses what cannot work before any rank starts.
  std::function<void(RunFile&, const Launch&)> admit;
  /// Optional. Settles what depends on the number of ranks.
  std::function<void(RunFile&, int ranks)> settle;
  /// All ranks call it. The run is the context's.
  std::function<void(RunFile&, const RankContext&)> work;
  Display display;  ///< optional
};

/// Does one rank's part, under the watchdog. It reports any error itself, so that the user reads it once. It reads the
/// run unless this process `has_read` it.
ExitStatus run_rank(const RankJob& job, const Placement& placement, std::optional<RunFile> has_read = std::nullopt);

/// The exception being handled, as a message for the user with no stack trace.
Error current_error();

}  // namespace keel
