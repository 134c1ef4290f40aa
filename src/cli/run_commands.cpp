#include "cli/run_commands.h"

#include "base/text.h"
#include "cli/doctor/doctor.h"
#include "config/batch_size.h"
#include "config/settings.h"
#include "data/audit/listing.h"
#include "launch/launcher.h"
#include "run/checking.h"
#include "run/planning.h"
#include "run/plugins/plugins.h"
#include "run/precision.h"

namespace keel {
namespace {

/// Sections on lines of their own, and their values in JSON, which is YAML too.
std::string as_run_file(const Node& settings) {
  std::string text;
  for (const Node& entry : settings.items) {
    text += entry.key + (entry.is_map() ? ":\n" : ": " + to_json(entry) + "\n");
    for (const Node& member : entry.items) text += fmt::format("  {}: {}\n", member.key, to_json(member));
  }
  return text;
}

}  // namespace

RankJob job_for(const RunCommand& command) {
  const auto read = [&] { return import_run(command.request, ImportPurpose::run); };
  return command.trains ? training_job(read, nullptr) : evaluation_job(read, nullptr, command.untrained);
}

RankJob job_for(const DoctorCommand& command) {
  return {.status = stderr,
          .read_run =
              [&] {
                RunFile run = import_run(command.request, ImportPurpose::show);
                load_plugins(run);
                settle_precision(run, {.resumes = false});
                return run;
              },
          .work = [](RunFile& /*run*/, const RankContext& context) { examine_ranks(context); }};
}

void run_import(const ImportCommand& command, Console& console) {
  RunFile run = import_run(command.request, ImportPurpose::show);
  const std::optional<std::int64_t> ranks = ranks_asked_for(run);
  const bool has_batch_size = run.is_given("train.micro_batch") || run.is_given("train.global_batch");
  settle_batch(run, has_batch_size ? ranks : std::nullopt);
  run.report_remarks(console);
  const Node settings = given_settings(run);
  console.result(command.as_json ? to_json(settings) + "\n" : as_run_file(settings));
}

void run_plan(const PlanCommand& command, Console& console) {
  RunFile run = import_run(command.request, ImportPurpose::plan);
  PlanTarget target = plan_target(run);
  target.hardware = command.hardware;
  PreparedRun prepared(run, console);
  const PlanReport report = plan_run(prepared, target);
  console.result(command.as_json ? plan_as_json(report) : plan_as_table(report));
  if (!report.plan.fits()) throw refusal(report.plan, report.remedy);
}

void run_check(const CheckCommand& command, Console& console) {
  RunFile run = import_run(command.request, ImportPurpose::run);
  PreparedRun prepared(run, console);
  const RunAudit audit = check_run(prepared, ranks_asked_for(run), command.samples);
  (command.as_json ? list_audit_as_json : list_audit)(audit, [&](std::string_view text) { console.result(text); });
  if (audit.faults.empty()) return console.note("Training accepts this config and its data.");
  const std::int64_t others = std::ssize(audit.faults) - 1;
  throw bad_input("{}{}", audit.faults.front(),
                  others > 0 ? fmt::format(" The listing has {}.", counted(others, "more fault")) : "");
}

}  // namespace keel
