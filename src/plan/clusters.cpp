#include "plan/clusters.h"

#include "base/parallel.h"
#include "plan/accounts.h"

namespace keel {
namespace {

/// More CPU ranks than this, and than the cores, are taken to be on several machines.
constexpr int most_crowded_ranks = 64;
/// Of the host, for each accelerator.
constexpr int usual_threads = 8;

std::optional<Allowance> given_limit(const RunFile& run) {
  const std::optional<ByteCount>& limit = run.config.memory.limit;
  return limit ? std::optional(Allowance{limit->bytes, run.cite("memory.limit")}) : std::nullopt;
}

Cluster cpu_cluster(const RunFile& run, int ranks, int ranks_per_machine) {
  const double cores = static_cast<double>(available_cores()) / ranks_per_machine;
  const auto threads = static_cast<int>(run.config.threads.value_or(std::max(1, static_cast<int>(cores))));
  return {cpu_hardware(std::min<double>(threads, cores)),
          ranks,
          ranks_per_machine,
          threads,
          given_limit(run),
          free_host_memory()};
}

}  // namespace

Cluster planned_cluster(const RunFile& run, int ranks, std::optional<int> ranks_per_machine,
                        const std::optional<std::string>& hardware, Reporter& reporter) {
  RunFile any_device = run;
  if (run.config.device == "cuda") any_device.config.device = "auto";
  const int accelerators = count_accelerators(any_device);
  if (hardware ? hardware == "cpu" || hardware == "this" : accelerators == 0 && run.config.device != "cuda") {
    const int cores = available_cores();
    Cluster cluster = cpu_cluster(
        run, ranks, ranks_per_machine.value_or(ranks <= std::max(cores, most_crowded_ranks) ? ranks : cores));
    if (cluster.rank_limit) cluster.machine_limit.reset();
    return cluster;
  }

  const bool is_here = !hardware && accelerators > 0;
  if (!hardware && !is_here)
    reporter.warn(run.cite("device") + " is cuda, but there is no GPU here. This plan is for --hardware a100-80gb.");
  const std::int64_t size_here = is_here ? accelerator_memory(0).total : 0;
  Cluster cluster{.hardware = is_here ? accelerator_like(size_here) : accelerator_named(hardware.value_or("a100-80gb")),
                  .ranks = ranks,
                  .threads = static_cast<int>(run.config.threads.value_or(usual_threads))};
  const Hardware& card = cluster.hardware;
  cluster.ranks_per_machine =
      ranks_per_machine.value_or(std::min(ranks, is_here ? accelerators : card.devices_per_machine));
  cluster.rank_limit =
      given_limit(run).value_or(is_here ? Allowance{size_here, "this GPU's memory"}
                                        : Allowance{card.device_bytes, "the memory of one " + card.name});
  cluster.machine_limit = is_here ? free_host_memory() : Allowance{card.machine_bytes, "that of a usual machine"};
  return cluster;
}

Cluster starting_cluster(const RunFile& run, int ranks) { return cpu_cluster(run, ranks, ranks); }

Cluster running_cluster(const RunFile& run, const Placement& placement, const LocalDevice& device) {
  Cluster cluster = cpu_cluster(run, placement.ranks, placement.local_ranks);
  cluster.threads = device.threads();
  if (placement.has_own_cores) cluster.hardware = cpu_hardware(device.threads());
  // The plan counts what the ranks have already taken.
  cluster.machine_limit->bytes += std::min(own_host_memory(), least_runtime(cpu_hardware(1))) * placement.local_ranks;
  if (device.where().is_cpu()) return cluster;

  const AcceleratorMemory memory = accelerator_memory(device.where().index());
  cluster.hardware = accelerator_like(memory.total);
  const std::int64_t within_reach = std::min(memory.total, memory.free + least_runtime(cluster.hardware));
  if (!cluster.rank_limit || within_reach < cluster.rank_limit->bytes)
    cluster.rank_limit = Allowance{within_reach, "its GPU's free memory"};
  return cluster;
}

}  // namespace keel
