#include "plan/plan.h"

#include "methods/methods.h"
#include "plan/rehearsal/schedule_check.h"
#include "support/fixtures.h"
#include "support/runs.h"

namespace keel::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using Kind = Action::Kind;

Architecture small_llama() {
  const ScratchFolder folder;
  return built_in_architecture(HfConfig::read(folder.write("config.json", R"({"model_type": "llama", "vocab_size": 300,
      "hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 8, "num_attention_heads": 4,
      "max_position_embeddings": 128, "tie_word_embeddings": true})")));
}

/// Every rank's rehearsal and step program, for a test to spoil.
class Troupe {
 public:
  Troupe(int ranks, const std::vector<std::string>& overrides)
      : run_(loaded_run(overrides, add_built_in_methods)),
        job_(make_job(run_, architecture_, set_up_method(run_), {cpu_hardware(1), ranks, ranks})),
        rehearser_(job_.cluster, job_.config.kernels),
        model_(std::move(job_.models(0).front())),
        outline_(outline_model(model_, job_.layout.stages(), job_.longest)) {
    const auto programs = write_programs(outline_, program_settings(job_.config, job_.layout, 0), 4, true);
    rehearsals_.reserve(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      rehearsals_.push_back(rehearse(rank, 1));
      scripts_.push_back({rank, programs[job_.layout.coordinates(rank).pipeline], &rehearsals_.back().training()});
    }
  }

  const Job& job() const { return job_; }
  Rehearsal rehearse(int rank, int micro_batches) {
    return rehearser_.rehearse(job_, job_.models(rank), rank, {micro_batches});
  }
  Program& program(int rank) { return scripts_[rank].program; }
  Program::iterator first(int rank, Kind kind) { return std::ranges::find(program(rank), kind, &Action::kind); }
  /// Changes what the first action of that kind was seen to do.
  void spoil(int rank, Kind kind, const std::function<void(Cost&)>& change) {
    CostBook& book = rehearsals_[rank].update.back().book;
    const Kinds kinds = find_kinds(model_, outline_);
    Cost cost = book.of(*first(rank, kind), kinds);
    change(cost);
    book.set(*first(rank, kind), kinds, std::move(cost));
  }
  void check() const { check_scripts(scripts_, outline_, find_kinds(model_, outline_)); }
  std::string fault() const {
    return error_of([this] { check(); }, ExitStatus::failed);
  }

 private:
  Architecture architecture_ = small_llama();
  RunFile run_;
  Job job_;
  Rehearser rehearser_;
  Model model_;
  Outline outline_;
  std::vector<Rehearsal> rehearsals_;
  std::vector<Script> scripts_;
};

TEST(ScheduleCheck, PassesEveryAxisAtOnce) {
  const Troupe troupe(16, {"parallel.tensor=2", "parallel.sequence=true", "parallel.context=2", "parallel.pipeline=2",
                           "parallel.interleave=2", "parallel.zero=3", "memory.recompute=full",
                           "parallel.overlap_pieces=2", "memory.whole_gradients=0.5"});
  EXPECT_NO_THROW(troupe.check());
}

TEST(ScheduleCheck, NamesARankThatSkipsACollective) {
  Troupe troupe(2, {"parallel.zero=3"});
  troupe.program(1).erase(troupe.first(1, Kind::reduce));
  EXPECT_THAT(troupe.fault(), AllOf(HasSubstr("rank 0 is in a reduce-scatter"), HasSubstr("`reduce head`"),
                                    HasSubstr("rank 1 is in an all-gather")));
}

TEST(ScheduleCheck, NamesBothEndsOfADeadlock) {
  Troupe troupe(2, {"parallel.pipeline=2"});
  std::iter_swap(troupe.first(0, Kind::send), troupe.first(0, Kind::receive));
  EXPECT_THAT(troupe.fault(), AllOf(HasSubstr("deadlocks"), HasSubstr("rank 0 is in a receive"),
                                    HasSubstr("rank 1 is in a receive"), HasSubstr("`receive outputs of layer")));
}

TEST(ScheduleCheck, NamesASendOfTheWrongMicroBatch) {
  Troupe troupe(2, {"parallel.pipeline=2"});
  troupe.first(0, Kind::send)->micro_batch = 1;
  EXPECT_THAT(troupe.fault(), AllOf(HasSubstr("micro-batch 1`"), HasSubstr("micro-batch 0`")));
}

TEST(ScheduleCheck, NamesACallThatIsNeverAwaited) {
  Troupe troupe(2, {"parallel.zero=1"});
  troupe.program(1).erase(troupe.first(1, Kind::await_reduce));
  EXPECT_THAT(troupe.fault(), HasSubstr("rank 1 never comes to `await reduce"));
}

TEST(ScheduleCheck, NamesABlockThatLeavesACallUnderWay) {
  Troupe troupe(2, {"parallel.tensor=2"});
  troupe.spoil(1, Kind::forward, [](Cost& cost) { cost.calls.back().is_awaited = false; });
  EXPECT_THAT(troupe.fault(), HasSubstr("rank 1 ends `forward embedding, micro-batch 0` without waiting"));
}

TEST(Rehearsal, AFewMicroBatchesReachThePeakOfMany) {
  for (const auto& [ranks, layout] : std::vector<std::pair<int, std::vector<std::string>>>{
           {2, {"parallel.zero=3"}},
           {2, {"parallel.zero=3", "memory.whole_gradients=0.5"}},
           {4, {"parallel.pipeline=2", "parallel.zero=2", "memory.whole_gradients=1"}},
           {4, {"parallel.pipeline=4"}},
           {4, {"parallel.pipeline=2", "parallel.interleave=4", "parallel.zero=2"}}}) {
    std::vector<std::string> overrides = layout;
    overrides.insert(overrides.end(), {"train.global_batch=64", "train.micro_batch=1"});
    Troupe troupe(ranks, overrides);
    for (const int rank : {0, ranks - 1}) {
      EXPECT_EQ(troupe.rehearse(rank, micro_batches_to_peak(troupe.job())).training_peak.total,
                troupe.rehearse(rank, 13).training_peak.total)
          << layout[0] << ", rank " << rank;
    }
  }
}

TEST(Machine, FreeMemoryIsTheLeastThatAnyCgroupLeaves) {
  const ScratchFolder root;
  const auto write = [&](const std::string& name, const std::string& text) {
    fs::create_directories((root.path() / name).parent_path());
    root.write(name, text);
  };
  write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n");
  EXPECT_EQ(free_host_memory(root.path()).bytes, 8000 * 1024);

  write("proc/self/cgroup", "0::/jobs/mine\n");
  write("sys/fs/cgroup/jobs/mine/memory.max", "max\n");
  write("sys/fs/cgroup/jobs/memory.max", "5000\n");
  write("sys/fs/cgroup/jobs/memory.current", "3000\n");
  write("sys/fs/cgroup/jobs/memory.stat", "anon 2300\nactive_file 200\ninactive_file 500\n");
  EXPECT_EQ(free_host_memory(root.path()).bytes, 2700);

  write("proc/self/cgroup", "4:cpu:/other\n7:memory:/old\n");
  write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "4000\n");
  write("sys/fs/cgroup/memory/old/memory.usage_in_bytes", "1000\n");
  EXPECT_EQ(free_host_memory(root.path()).bytes, 3000);
  EXPECT_THAT(free_host_memory(root.path()).source, HasSubstr("cgroup"));
}

}  // namespace
}  // namespace keel::testing
