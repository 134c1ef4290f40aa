#include "launch/launcher.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/parallel.h"
#include "base/text.h"
#include "comm/address.h"
#include "comm/listener.h"
#include "launch/environment.h"
#include "launch/stop_request.h"
#include "launch/supervisor/forwarding.h"
#include "run/planning.h"

namespace keel {
namespace {

constexpr const char* this_machine = "localhost";

Hosts only_this_machine(const LaunchConfig& options, const VisibleDevices& devices) {
  const int accelerators = devices.count;
  if (options.ranks > accelerators && accelerators > 0) {
    throw bad_input("the run asks for {} ranks here, but this machine shows {}. Lower -n, check {}, or set device=cpu.",
                    *options.ranks, counted(accelerators, devices.noun), devices.visibility_variable);
  }
  // CPU ranks may outnumber the cores, and a list of devices says only how many there are.
  const bool lists_slots = options.include && options.include->find(':') != std::string::npos;
  const auto cpu_slots =
      lists_slots ? most_slots
                  : static_cast<int>(options.exclude ? available_cores() : options.ranks.value_or(available_cores()));
  Host host{this_machine, std::vector<int>(accelerators > 0 ? accelerators : cpu_slots)};
  std::iota(host.slots.begin(), host.slots.end(), 0);
  return choose_hosts(options, {host});
}

std::string list_slots(const Host& host) {
  std::vector<std::string> numbers;
  numbers.reserve(host.slots.size());
  for (const int slot : host.slots) numbers.push_back(std::to_string(slot));
  return join(numbers, ",");
}

ProcessSpec through_mpirun(const Hosts& hosts, const VisibleDevices& devices, const std::vector<std::string>& command,
                           Reporter& reporter) {
  // Left to itself, mpirun would bind each rank to one core.
  ProcessSpec mpirun{"mpirun",
                     {find_mpirun(), "--allow-run-as-root", "--bind-to", "none", "--map-by", "slot:oversubscribe"},
                     {{supervised_variable, "mpirun"}, {ignored_signals_variable, list_ignored_signals()}},
                     true};
  std::map<std::string, std::string> variables = own_variables();
  variables.insert(mpirun.variables.begin(), mpirun.variables.end());
  // Open MPI does not start without a home folder, which a service may lack.
  if (!variables.contains("HOME")) mpirun.variables["HOME"] = fs::current_path();
  if (hosts.size() == 1) {
    // Shared memory alone: no rank listens on a socket, and none spends seconds probing for networks.
    // UCX is then unused, and would take half a second of each rank's start to hook the allocator.
    for (const auto& [name, value] :
         {std::pair{"OMPI_MCA_pml", "ob1"}, {"OMPI_MCA_btl", "self,sm"}, {"UCX_MEM_EVENTS", "no"}}) {
      if (!variables.contains(name)) mpirun.variables[name] = value;
    }
  }
  const Forwarding forwarding = choose_forwarding(variables, devices);
  if (!forwarding.secret.empty()) {
    reporter.note(fmt::format("Other hosts do not get {}, as mpirun would send that in the clear. They use their own.",
                              join(forwarding.secret, ", ")));
  }
  const auto add = [&mpirun](const std::vector<std::string>& words) {
    mpirun.command.insert(mpirun.command.end(), words.begin(), words.end());
  };
  // One group of ranks for each host keeps the hostfile's order.
  for (const Host& host : hosts) {
    if (&host != &hosts.front()) add({":"});
    add({"-n", std::to_string(host.slots.size()), "--host", fmt::format("{}:{}", host.name, host.slots.size()),
         "--wdir", fs::current_path()});
    for (const std::string& name : forwarding.whole) add({"-x", name});
    add({"/usr/bin/env", fmt::format("{}={}", slots_variable, list_slots(host)),
         fmt::format("{}={},{},{}", host_names_variable, host.name, hosts.front().name, hosts.back().name)});
    // Ranks on this machine inherit all that mpirun has.
    if (!forwarding.censored.empty() && !is_this_machine(host.name)) add(forwarding.censored);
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

Launch plan_one_of_several_launches(const RunFile& run, const VisibleDevices& devices,
                                    const std::vector<std::string>& command) {
  LaunchConfig options = run.config.launch;
  const std::string setting = run.cite("launch.machines");
  if (devices.count == 0)
    throw bad_input("{} is for GPUs. CPU ranks need MPI: start them from one machine, with --hostfile or -n.", setting);
  const auto machines = static_cast<int>(*options.machines);
  const auto machine = static_cast<int>(options.machine_rank.value_or(machines));
  if (machine >= machines) throw bad_input("{} needs --machine-rank, from 0 to {}.", setting, machines - 1);
  if (!options.master_addr) throw bad_input("{} needs --master-addr, the address of machine 0.", setting);
  if (options.ranks.value_or(0) % machines != 0) {
    throw bad_input("{} counts the ranks of all machines, but {} does not divide by {} {}. Give a multiple.",
                    run.cite("launch.ranks"), *options.ranks, setting, machines);
  }
  if (options.ranks) *options.ranks /= machines;
  const Host host = only_this_machine(options, devices).front();
  const auto each = static_cast<int>(host.slots.size());
  return {machines * each, each,
          directly(host, machine * each, machines * each, {*options.master_addr, static_cast<int>(options.master_port)},
                   command)};
}

/// A hostfile that a config names may be on another machine; one that is named on the command line must be right.
std::optional<Hosts> hosts_asked_for(const RunFile& run) {
  const LaunchConfig& launch = run.config.launch;
  if (!launch.hostfile || !(run.is_overridden("launch.hostfile") || fs::exists(*launch.hostfile))) return std::nullopt;
  return choose_hosts(launch, read_hostfile(*launch.hostfile));
}

}  // namespace

std::string find_mpirun() {
  if (const auto chosen = environment_variable("KEEL_MPIRUN")) return *chosen;
#ifdef KEEL_MPIRUN
  return fs::exists(KEEL_MPIRUN) ? KEEL_MPIRUN : "mpirun";
#else
  throw bad_input("this keel was built without MPI, which a hostfile needs. Build it with KEEL_WITH_MPI=ON.");
#endif
}

Hosts choose_hosts(const LaunchConfig& options, Hosts hosts) {
  if (options.include) hosts = include_slots(hosts, *options.include);
  if (options.exclude) hosts = exclude_slots(hosts, *options.exclude);
  return first_slots(hosts, static_cast<int>(options.ranks.value_or(count_slots(hosts))));
}

std::optional<std::int64_t> ranks_asked_for(const RunFile& run) {
  const std::optional<Hosts> hosts = hosts_asked_for(run);
  return hosts ? count_slots(*hosts) : run.config.launch.ranks;
}

PlanTarget plan_target(const RunFile& run) {
  if (const std::optional<Hosts> hosts = hosts_asked_for(run)) {
    const Host largest = std::ranges::max(*hosts, {}, [](const Host& host) { return host.slots.size(); });
    return {count_slots(*hosts), static_cast<int>(largest.slots.size())};
  }
  const LaunchConfig& launch = run.config.launch;
  PlanTarget target{static_cast<int>(launch.ranks.value_or(launch.machines.value_or(1)))};
  if (launch.machines > 1 && target.ranks % *launch.machines == 0)
    target.ranks_per_machine = target.ranks / *launch.machines;
  return target;
}

Launch plan_launch(const RunFile& run, const VisibleDevices& devices, const std::vector<std::string>& command,
                   Reporter& reporter) {
  LaunchConfig options = run.config.launch;
  if (!options.names_machines()) options.ranks = options.ranks.value_or(1);
  // A hostfile on the command line replaces the machines that a file describes.
  for (const SettingKey key : SettingKeys{"launch.ranks", "launch.include"}) {
    if (!run.is_overridden("launch.hostfile") || !run.is_given(key) || run.is_overridden(key)) continue;
    key == "launch.ranks" ? options.ranks.reset() : options.include.reset();
    reporter.warn(run.cite(key) + " has no effect: --hostfile gives the slots.");
  }
  if (options.machines > 1 && !options.hostfile) {
    const bool stays_here = devices.count == 0 && run.is_overridden("launch.ranks") &&
                            !run.is_overridden("launch.machines") && options.machine_rank.value_or(0) == 0;
    if (!stays_here) return plan_one_of_several_launches(run, devices, command);
    reporter.warn(run.cite("launch.machines") +
                  " has no effect: on CPUs, -n starts all ranks on this machine. For several, use --hostfile.");
  }
  const Hosts hosts =
      options.hostfile ? choose_hosts(options, read_hostfile(*options.hostfile)) : only_this_machine(options, devices);
  const auto each = static_cast<int>(hosts.front().slots.size());
  const bool are_alike = std::ranges::all_of(hosts, [&](const Host& host) { return std::ssize(host.slots) == each; });
  Launch launch{.ranks = count_slots(hosts), .ranks_per_machine = are_alike ? each : 0};
  if (options.hostfile && (hosts.size() > 1 || !is_this_machine(hosts.front().name))) {
    launch.processes = {through_mpirun(hosts, devices, command, reporter)};
    return launch;
  }
  launch.processes =
      directly(hosts.front(), 0, launch.ranks, {loopback_address, Listener(loopback_address).port()}, command);
  for (ProcessSpec& rank : launch.processes) {
    rank.shares_memory = devices.count == 0;
    // MPI's UCX library is unused, and would take half a second of each rank's start to hook the allocator.
    if (rank.shares_memory) rank.variables["UCX_MEM_EVENTS"] = "no";
  }
  return launch;
}

void yield_to_launcher(RunFile& run, const Placement& placement) {
  const std::string fact = fmt::format("a launcher has already started {}", counted(placement.ranks, "rank"));
  for (const SettingKey key :
       SettingKeys{"launch.ranks", "launch.hostfile", "launch.include", "launch.exclude", "launch.machines"}) {
    if (!run.is_given(key) || (key == "launch.ranks" && run.config.launch.ranks == placement.ranks)) continue;
    if (run.is_overridden(key))
      throw bad_input("{}, so keel cannot choose them. Remove {}, or run keel without the launcher.", fact,
                      run.cite(key));
    run.remarks.push_back(fmt::format("{} has no effect: {}.", run.cite(key), fact));
    run.forget(key);
  }
}

}  // namespace keel
