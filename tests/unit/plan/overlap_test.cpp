// What the rehearsal sees of communication that is hidden or spared, on H100s.
#include "methods/methods.h"
#include "plan/search/micro_batch.h"
#include "support/fixtures.h"
#include "support/runs.h"

namespace keel::testing {
namespace {

using Settings = std::vector<std::string>;

Settings with(Settings settings, const Settings& more) {
  settings.insert(settings.end(), more.begin(), more.end());
  return settings;
}

/// Four layers of Llama 3 70B's width, on two machines if there are 16 ranks.
class OnH100s {
 public:
  OnH100s(int ranks, const Settings& settings)
      : run_(loaded_run(with({"train.precision=bf16", "data.seq_length=4096"}, settings), add_built_in_methods)),
        job_(make_job(run_, architecture_, set_up_method(run_), {accelerator_named("h100"), ranks, 8})) {}

  Plan plan(std::optional<std::int64_t> limit = std::nullopt) {
    Job job = job_;
    if (limit) job.cluster.rank_limit = Allowance{*limit};
    return plan_with_micro_batch(job, rehearser_);
  }

  /// The share of the time of a layer's calls for which that pass over it stands still.
  double exposed_share(Action::Kind pass) {
    const Rehearsal rehearsal = rehearser_.rehearse(job_, job_.models(0), 0, {1});
    const Model model = std::move(job_.models(0).front());
    const Cost& cost = rehearsal.training().of({.kind = pass, .subject = 1, .saving = Saving::everything},
                                               find_kinds(model, outline_model(model, 1, job_.longest)));
    double seconds = 0;
    for (const Call& call : cost.calls) seconds += call.seconds;
    return cost.waiting / seconds;
  }

  /// Of an update's calls on the data axis, at the rate within a machine.
  double seconds_of_traffic() {
    return plan().timing.bytes_sent[static_cast<std::size_t>(Axis::data)] / job_.cluster.hardware.near_link_rate;
  }

 private:
  static Architecture wide_llama() {
    const ScratchFolder folder;
    return built_in_architecture(HfConfig::read(folder.write("config.json", R"({"model_type": "llama",
        "vocab_size": 1024, "hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 4,
        "num_attention_heads": 64, "num_key_value_heads": 8, "max_position_embeddings": 32768})")));
  }

  Architecture architecture_ = wide_llama();
  RunFile run_;
  Job job_;
  Rehearser rehearser_{job_.cluster, job_.config.kernels};
};

TEST(Overlap, ALayerHidesMostOfItsExchanges) {
  for (const Settings& layout : {Settings{"parallel.tensor=4", "train.micro_batch=2"},
                                 Settings{"parallel.tensor=4", "parallel.sequence=true", "train.micro_batch=2"},
                                 Settings{"parallel.context=4", "data.seq_length=32768"}}) {
    for (const Action::Kind pass : {Action::Kind::forward, Action::Kind::backward}) {
      SCOPED_TRACE(::testing::PrintToString(layout) + (pass == Action::Kind::forward ? " forward" : " backward"));
      EXPECT_NEAR(OnH100s(4, with(layout, {"parallel.overlap=false"})).exposed_share(pass), 1, 1e-9);
      EXPECT_LT(OnH100s(4, layout).exposed_share(pass), pass == Action::Kind::forward ? 0.5 : 0.25);
    }
  }
}

TEST(Overlap, ZeroHidesItsGathersAndReductions) {
  // The gather of bf16 weights is a third of ZeRO-1's traffic, so hiding fp32 reductions alone would save less.
  for (const std::string zero : {"parallel.zero=1", "parallel.zero=3"}) {
    const Settings settings{zero, "train.global_batch=16", "train.micro_batch=2"};
    const double in_the_open = OnH100s(8, with(settings, {"parallel.overlap=false"})).plan().timing.seconds;
    OnH100s overlapped(8, settings);
    EXPECT_GT(in_the_open - overlapped.plan().timing.seconds, 0.7 * overlapped.seconds_of_traffic()) << zero;
  }
}

TEST(WholeGradients, TakeWhatFitsAndNeverMakeARunTooLarge) {
  const Settings settings{"parallel.zero=3", "train.global_batch=64", "train.micro_batch=1"};
  const Plan none = OnH100s(16, with(settings, {"memory.whole_gradients=0"})).plan();
  OnH100s open(16, settings);
  const Plan all = open.plan();
  EXPECT_EQ(all.job.whole_gradients(), 1);
  // Each of 4 micro-batches gathers bf16 weights nearly twice. fp32 gradients go once, instead of 4 times.
  constexpr auto data = static_cast<std::size_t>(Axis::data);
  EXPECT_NEAR((none.timing.bytes_sent[data] - all.timing.bytes_sent[data]) / static_cast<double>(all.parameters),
              3 * 4 * 15 / 16.0, 0.01);

  const std::int64_t least = none.fullest().memory.peak();
  const Plan tight = open.plan(least);
  EXPECT_TRUE(tight.fits());
  EXPECT_EQ(tight.job.whole_gradients(), 0);
  const std::int64_t limit = (least + all.fullest().memory.peak()) / 2;
  const Plan some = open.plan(limit);
  EXPECT_THAT(some.job.whole_gradients(), ::testing::AllOf(::testing::Gt(0), ::testing::Lt(1)));
  EXPECT_LE(some.fullest().memory.peak(), 0.95 * limit + 1);
}

}  // namespace
}  // namespace keel::testing
