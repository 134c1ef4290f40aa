#include "cli/launch/launcher.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "cli/launch/environment.h"
#include "cli/launch/hostfile.h"
#include "comm/listener.h"

namespace keel {
namespace {

constexpr const char* this_machine = "localhost";
constexpr const char* loopback = "127.0.0.1";

std::string find_mpirun() {
  if (const auto chosen = environment_variable("KEEL_MPIRUN")) return *chosen;
#ifdef KEEL_MPIRUN
  return fs::exists(KEEL_MPIRUN) ? KEEL_MPIRUN : "mpirun";
#else
  throw bad_input(
      "this keel was built without MPI, which CPU ranks and hostfiles need. Build it with KEEL_WITH_MPI=ON.");
#endif
}

Hosts choose_hosts(const LaunchOptions& options, int accelerators) {
  Hosts hosts;
  if (options.hostfile) {
    hosts = read_hostfile(*options.hostfile);
  } else {
    // CPU ranks may outnumber the cores, but a filter picks among the devices or cores that there are.
    const int slots = accelerators > 0 ? accelerators : options.names_machines() ? available_cores() : *options.ranks;
    hosts = {{this_machine, std::vector<int>(slots)}};
    std::iota(hosts[0].slots.begin(), hosts[0].slots.end(), 0);
    if (options.ranks > slots && accelerators > 0) {
      throw bad_input("-n is {}, but this machine shows {}. Lower it, check CUDA_VISIBLE_DEVICES, or set device=cpu.",
                      *options.ranks, counted(slots, "GPU"));
    }
  }
  if (options.include) hosts = include_slots(hosts, *options.include);
  if (options.exclude) hosts = exclude_slots(hosts, *options.exclude);
  return first_slots(hosts, options.ranks.value_or(count_slots(hosts)));
}

std::string list_slots(const Host& host) {
  std::vector<std::string> numbers;
  numbers.reserve(host.slots.size());
  for (const int slot : host.slots) numbers.push_back(std::to_string(slot));
  return join(numbers, ",");
}

/// Whether ranks on other machines get the variable. Visible devices are each machine's own affair.
bool is_forwarded(const std::string& name) {
  const auto prefixes = {"KEEL_", "HF_",  "NCCL_", "TORCH_",         "PYTORCH_",
                         "UCX_",  "OMP_", "MKL_",  "XDG_CACHE_HOME", "LD_LIBRARY_PATH"};
  return name != slots_variable &&
         std::ranges::any_of(prefixes, [&](const char* prefix) { return name.starts_with(prefix); });
}

ProcessSpec through_mpirun(const Hosts& hosts, bool is_local, const std::vector<std::string>& command) {
  // Left to itself, mpirun would bind each rank to one core.
  ProcessSpec mpirun{"mpirun",
                     {find_mpirun(), "--allow-run-as-root", "--bind-to", "none", "--map-by", "slot:oversubscribe"},
                     {{supervised_variable, "mpirun"}}};
  std::map<std::string, std::string> variables = own_variables();
  variables.insert(mpirun.variables.begin(), mpirun.variables.end());
  // Open MPI does not start without a home folder, which a service may lack.
  if (!variables.contains("HOME")) mpirun.variables["HOME"] = fs::current_path();
  if (is_local) {
    // Shared memory alone: no rank listens on a socket, and none spends seconds probing for networks.
    for (const auto& [name, value] : {std::pair{"OMPI_MCA_pml", "ob1"}, {"OMPI_MCA_btl", "self,sm"}}) {
      if (!variables.contains(name)) mpirun.variables[name] = value;
    }
  }
  const auto add = [&mpirun](const std::vector<std::string>& words) {
    mpirun.command.insert(mpirun.command.end(), words.begin(), words.end());
  };
  // One group of ranks for each host keeps the hostfile's order.
  for (const Host& host : hosts) {
    if (&host != &hosts.front()) add({":"});
    add({"-n", std::to_string(host.slots.size()), "--host", fmt::format("{}:{}", host.name, host.slots.size()),
         "--wdir", fs::current_path()});
    for (const auto& [name, value] : variables) {
      if (is_forwarded(name)) add({"-x", name});
    }
    add({"/usr/bin/env", fmt::format("{}={}", slots_variable, list_slots(host))});
    add(command);
  }
  return mpirun;
}

/// Starts this machine's ranks with the variables that torchrun would set.
std::vector<ProcessSpec> directly(const Host& host, int first_rank, int ranks, const MeetingPoint& meeting_point,
                                  const std::vector<std::string>& command) {
  std::vector<ProcessSpec> processes;
  processes.reserve(host.slots.size());
  for (int local_rank = 0; local_rank < std::ssize(host.slots); ++local_rank) {
    processes.push_back({fmt::format("rank {}", first_rank + local_rank),
                         command,
                         {{supervised_variable, "direct"},
                          {slots_variable, list_slots(host)},
                          {"RANK", std::to_string(first_rank + local_rank)},
                          {"WORLD_SIZE", std::to_string(ranks)},
                          {"LOCAL_RANK", std::to_string(local_rank)},
                          {"LOCAL_WORLD_SIZE", std::to_string(host.slots.size())},
                          {"MASTER_ADDR", meeting_point.host},
                          {"MASTER_PORT", std::to_string(meeting_point.port)},
                          {"TORCHELASTIC_USE_AGENT_STORE", "False"}}});
  }
  return processes;
}

Launch plan_one_of_several_launches(const LaunchOptions& options, int accelerators,
                                    const std::vector<std::string>& command) {
  if (accelerators == 0)
    throw bad_input("--machines is for GPUs. CPU ranks need MPI: start them from one machine with --hostfile.");
  const int machines = *options.machines;
  const int ranks = options.ranks.value_or(machines * accelerators);
  const int machine = options.machine_rank.value_or(machines == 1 ? 0 : -1);
  if (machine < 0 || machine >= machines)
    throw bad_input("--machines {} needs --machine-rank, from 0 to {}.", machines, machines - 1);
  if (machines > 1 && !options.master_address)
    throw bad_input("--machines {} needs --master-addr, the address of machine 0.", machines);
  if (ranks % machines != 0)
    throw bad_input("-n {} counts the ranks of all machines, but does not divide by --machines {}. Give a multiple.",
                    ranks, machines);
  const int each = ranks / machines;
  const Host host = choose_hosts({.ranks = each}, accelerators).front();
  return {
      ranks, each,
      directly(host, machine * each, ranks, {options.master_address.value_or(loopback), options.master_port}, command)};
}

}  // namespace

Launch plan_launch(const LaunchOptions& options, int accelerators, const std::vector<std::string>& command) {
  if (options.machines) return plan_one_of_several_launches(options, accelerators, command);
  const Hosts hosts = choose_hosts(options, accelerators);
  const auto each = static_cast<int>(hosts.front().slots.size());
  const bool are_alike = std::ranges::all_of(hosts, [&](const Host& host) { return std::ssize(host.slots) == each; });
  Launch launch{.ranks = count_slots(hosts), .ranks_per_machine = are_alike ? each : 0};
  if (accelerators > 0 && !options.hostfile) {
    launch.processes =
        directly(hosts.front(), 0, launch.ranks, {loopback, Listener(Listener::Reach::loopback).port()}, command);
  } else {
    launch.processes = {through_mpirun(hosts, hosts.size() == 1, command)};
  }
  return launch;
}

void require_no_second_launch(const LaunchOptions& options, const Placement& placement) {
  if (!options.names_machines() && options.ranks.value_or(placement.ranks) == placement.ranks) return;
  throw bad_input(
      "a launcher has already started {}, so keel cannot choose them. Remove -n and the options that name machines, or "
      "run keel without the launcher.",
      counted(placement.ranks, "rank"));
}

}  // namespace keel
