#include "launch/environment.h"

#include <sched.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"

namespace keel {
namespace {

int to_count(const char* name, std::string_view text) {
  const std::optional<int> number = parse_count(text);
  if (!number)
    throw bad_input("the variable {} holds `{}` where a whole number belongs. Correct it or unset it.", name,
                    printable(text));
  return *number;
}

class LauncherVariables {
 public:
  explicit LauncherVariables(const VariableReader& variable) : variable_(variable) {}

  /// Launchers nest, as when srun starts torchrun, so the innermost kinds come first.
  std::optional<Placement> read() const {
    if (variable_(supervised_variable) == "mpirun") return open_mpi();
    if (has("LOCAL_RANK") && has("RANK") && has("WORLD_SIZE")) return torchrun();
    if (has("OMPI_COMM_WORLD_SIZE")) return open_mpi();
    if (has("MPI_LOCALNRANKS"))
      return Placement{number("PMI_RANK"), number("PMI_SIZE"), number("MPI_LOCALRANKID"), number("MPI_LOCALNRANKS")};
    // A batch script has Slurm's other variables too, but is no task of a step.
    if (has("SLURM_STEP_NUM_TASKS") && number("SLURM_STEP_NUM_TASKS") > 1) return slurm();
    return std::nullopt;
  }

 private:
  bool has(const char* name) const { return variable_(name).has_value(); }
  bool is_supervised() const { return has(supervised_variable); }

  std::string text(const char* name) const {
    if (!has(name)) throw bad_input("a launcher started this process, but did not set {}. Set it.", name);
    return *variable_(name);
  }

  int number(const char* name) const { return to_count(name, text(name)); }

  /// The slots are counted round, since two names in a hostfile may be one machine.
  std::optional<int> slot(int local_rank) const {
    if (!is_supervised() || !has(slots_variable)) return std::nullopt;
    const std::vector<std::string> slots = split(text(slots_variable), ',');
    return to_count(slots_variable, slots[local_rank % slots.size()]);
  }

  std::optional<MeetingPoint> meeting_point() const {
    if (!has("MASTER_ADDR")) return std::nullopt;
    return MeetingPoint{.host = text("MASTER_ADDR"),
                        .port = number("MASTER_PORT"),
                        .is_served = variable_("TORCHELASTIC_USE_AGENT_STORE") == "True"};
  }

  Placement torchrun() const {
    // LOCAL_SIZE is the spelling of DeepSpeed's launcher.
    const int local_ranks = number(has("LOCAL_SIZE") && !has("LOCAL_WORLD_SIZE") ? "LOCAL_SIZE" : "LOCAL_WORLD_SIZE");
    return {.rank = number("RANK"),
            .ranks = number("WORLD_SIZE"),
            .local_rank = number("LOCAL_RANK"),
            .local_ranks = local_ranks,
            .slot = slot(number("LOCAL_RANK")),
            .meeting_point = meeting_point()};
  }

  Placement open_mpi() const {
    Placement placement{number("OMPI_COMM_WORLD_RANK"), number("OMPI_COMM_WORLD_SIZE"),
                        number("OMPI_COMM_WORLD_LOCAL_RANK"), number("OMPI_COMM_WORLD_LOCAL_SIZE")};
    placement.has_own_cores = !is_supervised() && is_bound_apart(placement.local_ranks);
    placement.slot = slot(placement.local_rank);
    return placement;
  }

  Placement slurm() const {
    const int local_ranks = tasks_on_node(text("SLURM_STEP_TASKS_PER_NODE"), number("SLURM_NODEID"));
    return {.rank = number("SLURM_PROCID"),
            .ranks = number("SLURM_STEP_NUM_TASKS"),
            .local_rank = number("SLURM_LOCALID"),
            .local_ranks = local_ranks,
            .has_own_cores = is_bound_apart(local_ranks),
            .meeting_point = meeting_point()};
  }

  /// Slurm writes 4, 4, 4, 2 as "4(x3),2".
  static int tasks_on_node(const std::string& counts, int node) {
    constexpr const char* name = "SLURM_STEP_TASKS_PER_NODE";
    for (const std::string& run : split(counts, ',')) {
      const std::size_t times = run.find("(x");
      node -= times == std::string::npos ? 1 : to_count(name, run.substr(times + 2, run.size() - times - 3));
      if (node < 0) return to_count(name, run.substr(0, times));
    }
    throw bad_input("the variable {} lists too few nodes for SLURM_NODEID. Correct it or unset it.", name);
  }

  /// Whether this process may use so few of the machine's cores that each rank can have as many to itself.
  static bool is_bound_apart(int local_ranks) {
    cpu_set_t allowed;
    return ::sched_getaffinity(0, sizeof(allowed), &allowed) == 0 &&
           CPU_COUNT(&allowed) <= ::sysconf(_SC_NPROCESSORS_ONLN) / std::max(local_ranks, 1);
  }

  const VariableReader& variable_;
};

}  // namespace

std::optional<Placement> placement_from_environment(const VariableReader& variable) {
  std::optional<Placement> placement = LauncherVariables(variable).read();
  if (placement && (placement->rank >= placement->ranks || placement->local_rank >= placement->local_ranks)) {
    throw bad_input(
        "the launcher's variables make this rank {} of {}, and rank {} of {} on its machine. Ranks count from 0; "
        "correct them.",
        placement->rank, placement->ranks, placement->local_rank, placement->local_ranks);
  }
  return placement;
}

bool is_supervised() { return environment_variable(supervised_variable).has_value(); }

}  // namespace keel
