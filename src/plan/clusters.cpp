#include "plan/clusters.h"

#include "base/parallel.h"
#include "kernels/cuda/cuda_kernels.h"
#include "plan/accounts.h"
#include "plan/rehearsal/communicators.h"

namespace keel {
namespace {

/// More CPU ranks than this, and than the cores, are taken to be on several machines.
constexpr int most_crowded_ranks = 64;
/// Of the host, for each accelerator.
constexpr int usual_threads = 8;
/// The part of an accelerator's runtime that it takes only once it works, as kernels load at their first use.
constexpr std::int64_t later_runtime_bytes = std::int64_t{256} << 20;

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

/// keel knows the speeds of no plug-in's device, so one is timed as the GPU nearest in memory.
Hardware hardware_of(const DeviceChoice& device, int index, std::int64_t bytes) {
  const bool is_cuda = device.kind->type == at::kCUDA;
  const int architecture = is_cuda ? cuda_architecture(index) : 0;
  Hardware hardware = accelerator_like(bytes, architecture);
  hardware.architecture = architecture;
  hardware.is_cuda = is_cuda;
  hardware.has_bf16 = device.has_bf16();
  if (!hardware.is_cuda) hardware.name = fmt::format("{} (timed as {})", device.name, hardware.name);
  return hardware;
}

}  // namespace

Cluster planned_cluster(const RunFile& run, int ranks, std::optional<int> ranks_per_machine,
                        const std::optional<std::string>& hardware, Reporter& reporter) {
  const std::optional<DeviceChoice> device = find_device(run);
  if (hardware ? hardware == "cpu" || hardware == "this" : !device) {
    const int cores = available_cores();
    Cluster cluster = cpu_cluster(
        run, ranks, ranks_per_machine.value_or(ranks <= std::max(cores, most_crowded_ranks) ? ranks : cores));
    if (cluster.rank_limit) cluster.machine_limit.reset();
    return cluster;
  }

  const bool is_here = !hardware && device->count > 0;
  if (!hardware && !is_here) {
    reporter.warn(fmt::format("{} is {}, but there is no {} here. This plan is for --hardware a100-80gb.",
                              run.cite("device"), device->name, device->kind->noun));
  }
  const std::int64_t size_here = is_here ? Accelerator(*device, 0).memory().total : 0;
  Cluster cluster{
      .hardware = is_here ? hardware_of(*device, 0, size_here) : accelerator_named(hardware.value_or("a100-80gb")),
      .ranks = ranks,
      .threads = static_cast<int>(run.config.threads.value_or(usual_threads))};
  if (device && !hardware) cluster.hardware.is_cuda = device->kind->type == at::kCUDA;
  const Hardware& card = cluster.hardware;
  cluster.ranks_per_machine =
      ranks_per_machine.value_or(std::min(ranks, is_here ? device->count : card.devices_per_machine));
  cluster.rank_limit =
      given_limit(run).value_or(is_here ? Allowance{size_here, fmt::format("this {}'s memory", device->kind->noun)}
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
  const Accelerator* accelerator = device.accelerator();
  if (accelerator == nullptr) return cluster;

  cluster.hardware = hardware_of(accelerator->choice(), device.where().index(), accelerator->memory().total);
  cluster.hardware.dropped_kernels = device.dropped_kernels();
  limit_to_free_memory(cluster, *accelerator, communicator_bytes(cluster, cluster.ranks, /*stride=*/1));
  return cluster;
}

void limit_to_free_memory(Cluster& cluster, const Accelerator& accelerator, std::int64_t connected) {
  const AcceleratorMemory memory = accelerator.memory();
  const std::int64_t taken = least_runtime(cluster.hardware) - later_runtime_bytes + connected;
  const std::int64_t within_reach = std::min(memory.total, memory.free + taken);
  if (!cluster.rank_limit || within_reach < cluster.rank_limit->bytes)
    cluster.rank_limit = Allowance{within_reach, fmt::format("its {}'s free memory", accelerator.choice().kind->noun)};
}

}  // namespace keel
