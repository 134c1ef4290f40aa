#include "cli/plan_command.h"

#include "base/text.h"
#include "compat/batch_arithmetic.h"
#include "config/scalars.h"
#include "config/validation.h"
#include "launch/hostfile.h"
#include "plan/clusters.h"
#include "plan/display.h"
#include "plan/search/micro_batch.h"
#include "run/plugins/plugins.h"
#include "run/precision.h"
#include "run/settings.h"
#include "run/source/model_source.h"

namespace keel {
namespace {

Cluster cluster_to_plan_for(const RunFile& run, const PlanCommand& command, Console& console) {
  const LaunchConfig& launch = run.config.launch;
  auto ranks = static_cast<int>(launch.ranks.value_or(launch.machines.value_or(1)));
  std::optional<int> ranks_per_machine;
  if (launch.machines > 1 && ranks % *launch.machines == 0) ranks_per_machine = ranks / *launch.machines;
  // A hostfile that a config names may be on another machine.
  if (launch.hostfile && (run.is_overridden("launch.hostfile") || fs::exists(*launch.hostfile))) {
    const Hosts hosts = choose_hosts(launch, read_hostfile(*launch.hostfile));
    ranks = count_slots(hosts);
    ranks_per_machine =
        std::ssize(std::ranges::max(hosts, {}, [](const Host& host) { return host.slots.size(); }).slots);
  }
  return planned_cluster(run, ranks, ranks_per_machine,
                         command.hardware ? std::optional(lower_case(*command.hardware)) : std::nullopt, console);
}

}  // namespace

void run_plan(const PlanCommand& command, Console& console) {
  RunFile run = import_run(command.request, ImportPurpose::plan);
  validate(run, Needs::model);
  load_plugins(run);
  const Cluster cluster = cluster_to_plan_for(run, command, console);
  // A plan for other hardware is of no stored run, unless it names one.
  settle_precision(run, command.hardware ? PrecisionTarget{run.is_given("output.dir"), cluster.hardware.is_accelerator}
                                         : PrecisionTarget{});
  settle_batch(run, cluster.ranks);
  const ModelSource model(run, console);
  const Job job = job_for_model(run, model, cluster);
  report_idle_settings(run, job.layout.shards, console);

  Rehearser rehearser(cluster, run.config.kernels);
  const std::optional<Proposal> choice =
      run.config.parallel.automatic ? choose_automatically(run, job, rehearser) : std::nullopt;
  PlanReport report{.plan = choice ? choice->plan : plan_with_micro_batch(job, rehearser),
                    .precision = describe_precision(run)};
  if (choice) report.chosen = choice->changes;
  if (report.plan.fits()) {
    check_schedule(report.plan.job, rehearser);
  } else {
    report.remedy = find_remedy(run, job, rehearser);
  }
  if (report.plan.fits() || report.remedy)
    report.advice = advise_bf16(run, job, report.remedy ? report.remedy->plan : report.plan, rehearser);
  console.result(command.as_json ? plan_as_json(report) : plan_as_table(report));
  if (const Allowance here = free_host_memory(); !cluster.machine_limit && report.plan.host_bytes > here.bytes) {
    console.warn(fmt::format("this plan holds the ranks to memory.limit alone. A machine needs {}, but {} is {}.",
                             format_bytes(report.plan.host_bytes), here.source, format_bytes(here.bytes)));
  }
  if (!report.plan.fits()) throw refusal(report.plan, report.remedy);
}

}  // namespace keel
