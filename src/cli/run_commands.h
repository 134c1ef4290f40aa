#pragma once

#include "cli/arguments.h"
#include "launch/console.h"
#include "launch/jobs.h"

// The commands that read a run's files.
namespace keel {

/// The command must outlive its job.
RankJob job_for(const RunCommand& command);
RankJob job_for(const DoctorCommand& command);

void run_import(const ImportCommand& command, Console& console);
/// Prints the plan, and then throws if it does not fit.
void run_plan(const PlanCommand& command, Console& console);
/// Lists what training would make of the run's data, and then throws if training would refuse the run.
void run_check(const CheckCommand& command, Console& console);

}  // namespace keel
