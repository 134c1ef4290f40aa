#include "base/text.h"
#include "launch/environment.h"
#include "launch/hostfile.h"
#include "launch/launcher.h"
#include "launch/rank/relay.h"
#include "launch/supervisor/forwarding.h"
#include "launch/supervisor/supervisor.h"
#include "support/fixtures.h"

namespace keel::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Variables = std::map<std::string, std::string>;

Hosts read_hosts(const std::string& text) {
  const ScratchFolder folder;
  return read_hostfile(folder.write("hosts", text));
}

TEST(Hostfile, KeepsTheOrderAndSkipsComments) {
  EXPECT_THAT(read_hosts("# two\r\n  b slots=2 max_slots=9\r\n\r\na\tslots=1# last"),
              ElementsAre(Host{"b", {0, 1}}, Host{"a", {0}}));
}

TEST(Hostfile, FaultsNameTheLine) {
  const auto refusal = [](const char* text) { return error_of([&] { read_hosts(text); }); };
  EXPECT_THAT(refusal("a slots=1\nb"), AllOf(HasSubstr("hosts:2"), HasSubstr("HOST slots=N")));
  EXPECT_THAT(refusal("a slots=1\n\na slots=2"), AllOf(HasSubstr("hosts:3"), HasSubstr("line 1")));
  EXPECT_THAT(refusal("-oOption slots=1"), HasSubstr("not a host name"));
  EXPECT_THAT(refusal("# nothing\n"), HasSubstr("no slots"));
}

TEST(Hostfile, Filters) {
  const Hosts hosts{{"a", {0, 1, 2}}, {"b", {0, 1}}, {"c", {0}}};
  EXPECT_THAT(include_slots(hosts, "b@a:2,0"), ElementsAre(Host{"a", {0, 2}}, hosts[1]));
  EXPECT_THAT(exclude_slots(hosts, "a:1@b"), ElementsAre(Host{"a", {0, 2}}, hosts[2]));
  EXPECT_THAT(first_slots(hosts, 4), ElementsAre(hosts[0], Host{"b", {0}}));
  EXPECT_THAT(error_of([&] { include_slots(hosts, "aa"); }), HasSubstr("`a`"));
  EXPECT_THAT(error_of([&] { exclude_slots(hosts, "b:2"); }), HasSubstr("has 2 slots"));
  EXPECT_THAT(error_of([&] { exclude_slots(hosts, "a@b@c"); }), HasSubstr("no slot"));
  EXPECT_THAT(error_of([&] { first_slots(hosts, 7); }), HasSubstr("only 6 slots"));
}

std::optional<Placement> placement_of(const Variables& variables) {
  return placement_from_environment(
      [&](const char* name) { return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt; });
}

auto numbers_of(const Placement& placement) {
  return std::tuple(placement.rank, placement.ranks, placement.local_rank, placement.local_ranks);
}

TEST(Environment, SlurmAndTorchrunInsideIt) {
  Variables variables{{"SLURM_PROCID", "13"}, {"SLURM_NTASKS", "14"}, {"SLURM_LOCALID", "1"}, {"SLURM_NODEID", "3"}};
  EXPECT_FALSE(placement_of(variables)) << "a batch script is no rank";
  variables.insert({{"SLURM_STEP_NUM_TASKS", "14"}, {"SLURM_STEP_TASKS_PER_NODE", "4(x3),2"}});
  EXPECT_EQ(numbers_of(*placement_of(variables)), std::tuple(13, 14, 1, 2));

  variables.insert(
      {{"RANK", "9"}, {"WORLD_SIZE", "16"}, {"LOCAL_RANK", "1"}, {"LOCAL_WORLD_SIZE", "8"}, {"MASTER_ADDR", "a"}});
  EXPECT_THAT(error_of([&] { placement_of(variables); }), HasSubstr("MASTER_PORT"));
  variables.insert({{"MASTER_PORT", "7"}, {"TORCHELASTIC_USE_AGENT_STORE", "True"}});
  EXPECT_EQ(numbers_of(*placement_of(variables)), std::tuple(9, 16, 1, 8));
  EXPECT_TRUE(placement_of(variables)->meeting_point->is_served);
}

Launch launch_of(const std::vector<std::string>& overrides, int accelerators) {
  Reporter silent;
  return plan_launch(run_from_overrides(overrides), {accelerators}, {"keel"}, silent);
}

TEST(Launcher, GpuRanksOnOneMachineMeetOnLoopbackAndTakeTheirSlots) {
  const Launch launch = launch_of({"launch.include=localhost:1,3"}, 4);
  ASSERT_EQ(launch.processes.size(), 2);
  const Placement second = *placement_of(launch.processes[1].variables);
  EXPECT_EQ(numbers_of(second), std::tuple(1, 2, 1, 2));
  EXPECT_EQ(second.slot, 3);
  EXPECT_EQ(second.meeting_point->host, "127.0.0.1");
  EXPECT_THAT(error_of([] { launch_of({"launch.ranks=5"}, 4); }), HasSubstr("4 GPUs"));
}

TEST(Launcher, CpuRanksOnThisMachineNeedNoMpirun) {
  const ScratchFolder folder;
  const std::string hostfile = folder.write("hosts", "localhost slots=3\n");
  for (const std::string& setting : {std::string("launch.ranks=3"), "launch.hostfile=" + hostfile}) {
    const Launch launch = launch_of({setting}, 0);
    ASSERT_EQ(launch.processes.size(), 3);
    EXPECT_TRUE(launch.processes[2].shares_memory);
    EXPECT_EQ(launch.processes[2].variables.at("RANK"), "2");
  }
}

TEST(Launcher, SecretsStayOnThisMachine) {
  const Forwarding forwarding = choose_forwarding({{"HF_ENDPOINT", "https://me:p@ss@mirror.invalid/a@b"},
                                                   {"HF_HOME", "/shared/a@b"},
                                                   {"HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"},
                                                   {"HF_TOKEN", "x"},
                                                   {"HF_TOKEN_PATH", "/shared/token"},
                                                   {"KEEL_STORE_API_KEY", "x"},
                                                   {"NCCL_IB_PKEY", "1"},
                                                   {"OTHER", "x"}},
                                                  {});
  EXPECT_THAT(forwarding.whole,
              ElementsAre("HF_HOME", "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_TOKEN_PATH", "NCCL_IB_PKEY"));
  EXPECT_THAT(forwarding.censored, ElementsAre("HF_ENDPOINT=https://mirror.invalid/a@b"));
  EXPECT_THAT(forwarding.secret, ElementsAre("HF_ENDPOINT", "HF_TOKEN", "KEEL_STORE_API_KEY"));
}

TEST(Launcher, EachMachineStartsItsOwnRanks) {
  const Launch launch = launch_of({"launch={machines: 3, machine_rank: 2, master_addr: first}"}, 2);
  ASSERT_EQ(launch.processes.size(), 2);
  const Placement last = *placement_of(launch.processes[1].variables);
  EXPECT_EQ(numbers_of(last), std::tuple(5, 6, 1, 2));
  EXPECT_EQ(last.meeting_point->host, "first");
  EXPECT_THAT(error_of([] { launch_of({"launch.machines=2"}, 2); }), HasSubstr("--machine-rank"));
}

struct RecordingObserver : Observer {
  void note(std::string_view message) override { events.emplace_back(message); }
  void updated(const UpdateMetrics& metrics, std::int64_t last_step) override {
    events.push_back(
        fmt::format("{}/{} {} {} {}", metrics.step, last_step, metrics.loss, metrics.grad_norm, metrics.skipped));
  }

  std::vector<std::string> events;
};

TEST(Relay, EventsSurviveTheTrip) {
  RecordingObserver observer;
  RelayReader reader(observer);
  Relay relay([&](std::string_view line) {
    EXPECT_EQ(line.find('\n'), line.size() - 1);
    EXPECT_TRUE(reader.read(line.substr(0, line.size() - 1)));
  });
  relay.note(" two\nlines \\n");
  relay.updated({.step = 3, .loss = 0.1, .grad_norm = std::numeric_limits<double>::infinity(), .skipped = true}, 9);
  EXPECT_THAT(observer.events, ElementsAre(" two\nlines \\n", "3/9 0.1 inf true"));
}

/// Supervises shell scripts that stand in for ranks.
std::vector<std::string> run_scripts(const std::vector<std::string>& scripts) {
  std::vector<ProcessSpec> specs;
  specs.reserve(scripts.size());
  for (const std::string& script : scripts)
    specs.push_back({fmt::format("rank {}", specs.size()), {"sh", "-c", script}});
  RecordingObserver observer;
  supervise(specs, observer);
  return observer.events;
}

TEST(Supervisor, HandsOnWhatRanksSay) {
  EXPECT_THAT(run_scripts({"echo '@keel note hello'; printf stray", "true"}), ElementsAre("hello", "stray"));
}

TEST(Supervisor, ReportsTheFirstErrorAndEndsTheOthers) {
  const auto run = [] {
    run_scripts({"exec sleep 1000", "echo '@keel failed 2 first'; echo '@keel failed 1 second'; exit 1"});
  };
  EXPECT_EQ(error_of(run), "first");
}

TEST(Supervisor, NamesARankThatWasKilled) {
  const auto run = [] { run_scripts({"exec sleep 1000", "kill -9 $$"}); };
  EXPECT_THAT(error_of(run, ExitStatus::rank_lost), AllOf(HasSubstr("rank 1 was lost"), HasSubstr("signal 9")));
}

TEST(Supervisor, HearsRanksThroughMpisNoise) {
  EXPECT_THAT(run_scripts({R"(printf '\0[a:1] *** An error\n\0\nunfinished@keel note hello\n')"}),
              ElementsAre("hello"));
}

TEST(Supervisor, NamesAProgramThatIsMissing) {
  Observer observer;
  EXPECT_THAT(error_of([&] { supervise({{"mpirun", {"/no/such/mpirun"}}}, observer); }, ExitStatus::failed),
              HasSubstr("/no/such/mpirun"));
}

}  // namespace
}  // namespace keel::testing
