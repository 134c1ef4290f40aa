#pragma once

#include "base/error.h"
#include "cli/arguments.h"
#include "launch/console.h"
#include "launch/rank/rank.h"
#include "run/plugins/registration.h"

// The commands that read a run's files.
namespace keel {

/// Training, of the run that `read` gives.
RankJob training_job(const std::function<RunFile()>& read, const Registration& entries);
/// The command must outlive its job.
RankJob job_for(const RunCommand& command);
RankJob job_for(const DoctorCommand& command);

/// Runs the job as one rank, or as the supervisor of ranks that each get `words` as their arguments.
ExitStatus run_job(const RankJob& job, const std::vector<std::string>& words);

/// By -n or a hostfile, if the run has either.
std::optional<std::int64_t> ranks_asked_for(const RunFile& run);

void run_import(const ImportCommand& command, Console& console);

}  // namespace keel
