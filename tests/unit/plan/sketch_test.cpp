// The layout search's quick figures, against a rehearsal of the whole model.
#include "plan/search/sketch.h"

#include "methods/methods.h"
#include "nn/linear/weight_format.h"
#include "plan/plan.h"
#include "support/fixtures.h"
#include "support/runs.h"

namespace keel::testing {
namespace {

struct SketchCase {
  int ranks;
  std::vector<std::string> settings;
};

void PrintTo(const SketchCase& given, std::ostream* out) { *out << ::testing::PrintToString(given.settings); }

class Sketch : public ::testing::TestWithParam<SketchCase> {
 protected:
  static RunFile run_with(std::vector<std::string> settings) {
    settings.insert(settings.begin(), {"train.precision=bf16", "train.global_batch=16", "train.micro_batch=1"});
    return loaded_run(settings, add_built_in_methods);
  }

  static Architecture llama_for(const RunFile& run) {
    const ScratchFolder folder;
    Architecture llama = built_in_architecture(HfConfig::read(folder.write("config.json", R"({"model_type": "llama",
        "vocab_size": 16384, "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 8,
        "num_attention_heads": 8, "max_position_embeddings": 1024, "tie_word_embeddings": true})")));
    llama.lora = run.config.lora;
    llama.weight_format = find_weight_format(run);
    return llama;
  }

  RunFile run_ = run_with(GetParam().settings);
  Architecture architecture_ = llama_for(run_);
  Job job_ = make_job(run_, architecture_, set_up_method(run_),
                      {accelerator_named(run_.config.train.fp8 ? "h100" : "a100"), GetParam().ranks, GetParam().ranks});
  Rehearser rehearser_{job_.cluster, job_.config.kernels};
  Sketcher sketcher_{rehearser_};
};

double quotient(std::int64_t got, std::int64_t wanted) {
  return static_cast<double>(got) / static_cast<double>(wanted);
}

TEST_P(Sketch, HoldsTheStateOfTheRehearsal) {
  const std::vector<RankMemory> sketched = sketcher_.memory_at_rest(job_);
  for (int stage = 0; stage < job_.layout.pipeline; ++stage) {
    const int rank = job_.rank_at({.tensor = job_.fullest_tensor_rank(), .pipeline = stage});
    const Rehearsal whole = rehearser_.rehearse(job_, job_.models(rank), rank, {});
    const Rehearsal at_rest{.state = whole.state,
                            .training_peak = whole.state,
                            .host_state = whole.host_state,
                            .host_peak = whole.host_state,
                            .slots = whole.slots};
    const RankMemory real = account_for(at_rest, file_footprint(job_.models(rank), whole.slots, job_), job_);
    EXPECT_NEAR(quotient(sketched[stage].tensors.total, real.tensors.total), 1, 1e-5) << "stage " << stage;
    EXPECT_NEAR(quotient(sketched[stage].host, real.host), 1, 1e-5) << "stage " << stage;
  }
}

TEST_P(Sketch, ComesNearThePlansPeakAndTime) {
  const Plan plan = make_plan(job_, rehearser_);
  const std::vector<RankMemory> sketched = sketcher_.memory_of(job_);
  for (const RankKind& kind : plan.kinds)
    EXPECT_NEAR(quotient(sketched[kind.pipeline_ranks.front()].tensors.total, kind.memory.tensors.total), 1, 0.05);
  EXPECT_NEAR(sketcher_.seconds(job_) / plan.timing.seconds, 1, 0.1);
  // The search drops a layout whose bound is above the best time so far.
  EXPECT_LE(sketcher_.ideal_seconds(job_), plan.timing.seconds);
  EXPECT_LE(sketcher_.least_seconds(job_), plan.timing.seconds);
}

TEST_P(Sketch, LearnsOnlyFromAHigherPeakAndNeverPassesIt) {
  const auto peak = [this] { return std::ranges::max(sketcher_.memory_of(job_), {}, &RankMemory::peak).peak(); };
  const std::int64_t first = peak();
  sketcher_.learn(job_, first - 1);
  EXPECT_EQ(peak(), first);
  const std::int64_t real = first + first / 100;
  for (int lesson = 0; lesson < 30; ++lesson) sketcher_.learn(job_, real);
  EXPECT_NEAR(quotient(peak(), real), 1, 0.002);
}

INSTANTIATE_TEST_SUITE_P(
    Layouts, Sketch,
    ::testing::Values(
        SketchCase{1, {"optimizer.name=adamw"}}, SketchCase{2, {"parallel.zero=3", "memory.recompute=full"}},
        SketchCase{4, {"parallel.tensor=2", "parallel.pipeline=2", "memory.recompute=selective"}},
        SketchCase{4, {"parallel.zero=2", "memory.whole_gradients=0.5"}},
        SketchCase{8,
                   {"parallel.tensor=2", "parallel.sequence=true", "parallel.context=2", "parallel.overlap_pieces=2"}},
        SketchCase{2, {"parallel.zero=3", "train.fp8=true"}},
        // Frozen and trained weights differ in bytes by a factor that depends on all of these.
        SketchCase{1, {"model.freeze=[embed_tokens]", "optimizer.name=sgd"}},
        SketchCase{8, {"model.freeze=[embed_tokens]", "parallel.zero=1", "parallel.pipeline=2"}},
        SketchCase{2, {"model.freeze=[embed_tokens]", "parallel.zero=2", "memory.offload=optimizer"}},
        SketchCase{2, {"lora.rank=64", "parallel.pipeline=2"}}));

}  // namespace
}  // namespace keel::testing
