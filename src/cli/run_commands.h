#pragma once

#include "base/error.h"
#include "cli/arguments.h"
#include "cli/console.h"

// The commands that read a run's files.
namespace keel {

/// `train`, `launch` or `eval`: as one rank, or as the supervisor of ranks that each get `words` as their arguments.
ExitStatus run_on_ranks(const RunCommand& command, const std::vector<std::string>& words);

/// Likewise.
ExitStatus run_doctor(const DoctorCommand& command, const std::vector<std::string>& words);

/// By -n or a hostfile, if the run has either.
std::optional<std::int64_t> ranks_asked_for(const RunFile& run);

void run_import(const ImportCommand& command, Console& console);

}  // namespace keel
