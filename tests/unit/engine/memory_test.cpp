// The engine on one rank, watched through its memory pool.
#include <numeric>

#include "engine/engine.h"
#include "kernels/local_device.h"
#include "nn/architecture/architecture.h"
#include "nn/head/output_layer.h"
#include "nn/micro_batch.h"
#include "optim/choice.h"
#include "support/fixtures.h"
#include "support/runs.h"

namespace keel::testing {
namespace {

constexpr std::int64_t capacity = 256;

/// The run's optimizer, under another policy.
class WithPolicy final : public TensorOptimizer {
 public:
  WithPolicy(std::unique_ptr<Optimizer> rule, const UpdatePolicy& own) : TensorOptimizer(std::move(rule)), own_(own) {}
  UpdatePolicy policy() const override { return own_; }

 private:
  UpdatePolicy own_;
};

class Rig {
 public:
  explicit Rig(const std::vector<std::string>& overrides, const std::optional<UpdatePolicy>& policy = {})
      : run_(loaded_run(overrides)),
        device_(run_, {}),
        world_({}, at::kCPU),
        engine_(make_model(), run_.config, {}, world_, device_, optimizer_with(policy), capacity) {
    for (const StatePiece& piece : engine_.state().held_pieces()) {
      if (piece.slot == StatePiece::weights_slot) piece.tensor.copy_(initial_values(*piece.spec, piece.box, 0, 1));
    }
    engine_.state().weights_were_written();
  }

  MemoryPool::Usage usage() const { return device_.pool().usage(); }

  /// One update on one sample.
  BatchTotals update(int length, const HeadFunction& head = ops::cross_entropy) {
    Sample sample{.tokens = std::vector<TokenId>(length), .document_starts = {0}};
    std::iota(sample.tokens.begin(), sample.tokens.end(), 0);
    sample.targets = sample.tokens;
    const auto batch = [&](int /*index*/) { return make_micro_batch({{sample}}, capacity, {}, 0, at::kCPU); };
    const Workload workload{.micro_batch = batch, .head = head, .loss_terms = length, .targets = length};
    const BatchTotals totals = engine_.compute_gradients(workload);
    engine_.update(workload, {.lr = 1e-3});
    return totals;
  }

 private:
  std::unique_ptr<Optimizer> optimizer_with(const std::optional<UpdatePolicy>& policy) const {
    std::unique_ptr<Optimizer> rule = make_optimizer(run_.config.optimizer, *run_.registry);
    return policy ? std::make_unique<WithPolicy>(std::move(rule), *policy) : std::move(rule);
  }

  static Model make_model() {
    const ScratchFolder folder;
    const fs::path config = folder.write("config.json", R"({"model_type": "llama", "vocab_size": 300, "hidden_size": 64,
        "intermediate_size": 256, "num_hidden_layers": 8, "num_attention_heads": 4})");
    return build_model(built_in_architecture(HfConfig::read(config)), {}, 0);
  }

  RunFile run_;
  LocalDevice device_;
  World world_;
  Engine engine_;
};

TEST(Memory, AnUpdateLeavesNothingBehindAndRepeatsItsAllocations) {
  Rig rig({"threads=1"});
  const std::int64_t state = rig.usage().live;
  rig.update(capacity);
  const MemoryPool::Usage full = rig.usage();
  for (const int length : {3, 100, 255, 17, 256}) rig.update(length);
  EXPECT_EQ(rig.usage().live, state);
  EXPECT_EQ(rig.usage().peak_live, full.peak_live);
  EXPECT_EQ(rig.usage().extent, full.extent);
}

TEST(Memory, RecomputingSavesMemoryAndChangesNoBit) {
  std::vector<std::int64_t> activations;
  std::vector<double> norms;
  for (const std::string kind : {"none", "selective", "full"}) {
    Rig rig({"memory.recompute=" + kind, "threads=1"});
    norms.push_back(rig.update(capacity).gradient_norm);
    activations.push_back(rig.usage().peak_live - rig.usage().live);
  }
  // Two norms' outputs in each of 8 layers, less the two that the backward pass is using.
  EXPECT_GE(activations[0] - activations[1], 14 * capacity * 64 * 4);
  EXPECT_LT(activations[2], activations[0] * 0.4);
  EXPECT_THAT(norms, ::testing::Each(norms[0]));
}

TEST(UpdatePolicy, WhatIsKeptDoesNotChangeTheUpdate) {
  const auto loss_after_update = [](const std::string& offload, const std::optional<UpdatePolicy>& policy) {
    Rig rig({"memory.offload=" + offload, "threads=1"}, policy);
    rig.update(20);
    return rig.update(20).loss_sum;
  };
  const UpdatePolicy no_gradients{
      .keeps_gradients = false,
      .update = [](const UpdateSteps& steps, const UpdateSettings& settings) { steps.in_another_pass(settings); }};
  const double usual = loss_after_update("none", std::nullopt);
  for (const std::string offload : {"none", "optimizer", "all"}) {
    EXPECT_NEAR(loss_after_update(offload, no_gradients), usual, 1e-4) << offload;
    EXPECT_NEAR(loss_after_update(offload, UpdatePolicy{.keeps_master_weights = false}), usual, 1e-4) << offload;
  }
}

TEST(Head, TheBackwardPassFollowsItsGradientOrRefusesIt) {
  const auto norm_with = [](const HeadFunction& head) { return Rig({"threads=1"}).update(20, head).gradient_norm; };
  const double tripled = norm_with([](const Pass& pass, const HeadInput& input) {
    return ops::log_probs(pass, input).sum().mul(-3 * pass.loss.scale);
  });
  EXPECT_NEAR(tripled / norm_with(ops::cross_entropy), 3, 1e-5);
  const auto scaled = [](const Pass& pass, const HeadInput& input) { return ops::cross_entropy(pass, input).mul(3); };
  EXPECT_THAT(error_of([&] { norm_with(scaled); }, ExitStatus::failed), ::testing::HasSubstr("Use log_probs()"));
}

TEST(Memory, StateThatIsOffloadedToAFileLeavesMemory) {
  const ScratchFolder folder;
  const auto state_and_loss = [&](const std::string& offload) {
    Rig rig({"memory.offload=" + offload, "memory.offload_dir=" + folder.path().string()});
    rig.update(50);
    return std::pair(rig.usage().live, rig.update(50).loss_sum);
  };
  const auto [state, loss] = state_and_loss("none");
  EXPECT_EQ(state_and_loss("optimizer"), std::pair(state / 2, loss));
  EXPECT_EQ(state_and_loss("all"), std::pair(std::int64_t{0}, loss));
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

}  // namespace
}  // namespace keel::testing
