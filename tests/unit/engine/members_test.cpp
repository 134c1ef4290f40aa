// Which stored tensors become one parameter, and what an optimizer then sees of them.
#include "engine/engine.h"
#include "kernels/local_device.h"
#include "nn/blocks.h"
#include "optim/choice.h"
#include "support/fixtures.h"
#include "support/runs.h"

namespace keel::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Pair;

Architecture small_model(const std::string& type) {
  const ScratchFolder folder;
  const std::string config = R"({"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1,
      "num_attention_heads": 4, "num_key_value_heads": 2, "num_local_experts": 64, "model_type": ")";
  return built_in_architecture(HfConfig::read(folder.write("config.json", config + type + "\"}")));
}

/// The shape of each parameter that has members, and their number.
std::vector<std::pair<Shape, std::size_t>> joined_in(const Model& model) {
  std::vector<std::pair<Shape, std::size_t>> all;
  for (const auto& parameter : model.parameters) {
    if (!parameter->spec.members.empty()) all.emplace_back(parameter->spec.shape, parameter->spec.members.size());
  }
  return all;
}

TEST(Members, ALayersExpertsAreTwoParametersHoweverManyTheyAre) {
  const Model model = build_model(small_model("mixtral"), {}, 0);
  EXPECT_THAT(joined_in(model),
              ElementsAre(Pair(Shape{64, 32}, 3), Pair(Shape{64, 96, 32}, 128), Pair(Shape{64, 32, 48}, 64)));
  // With two tables, three norms, o_proj and the router.
  EXPECT_EQ(model.parameters.size(), 3 + 7);
  EXPECT_EQ(model.shapes.size(), 3 + 192 + 7);
}

TEST(Members, WhatDiffersStaysApart) {
  ModelConfig settings;
  settings.freeze.patterns = {"v_proj", "up_proj"};
  EXPECT_THAT(joined_in(build_model(small_model("llama"), {}, 0, settings)), ElementsAre(Pair(Shape{48, 32}, 2)));
  // Two tensor ranks hold each KV head, and only one each query head. Qwen2 has biases.
  EXPECT_THAT(joined_in(build_model(small_model("qwen2"), {.tensor = 4}, 1)),
              ElementsAre(Pair(Shape{16, 32}, 2), Pair(Shape{16}, 2), Pair(Shape{24, 32}, 2)));
}

TEST(Members, AWeightThatALaterLayerSharesStaysApart) {
  Architecture architecture = small_model("llama");
  architecture.add_blocks = [](ModelBuilder& builder) {
    for (const std::string layer : {"a", "b", "c"}) {
      const FeedForwardSpec mlp{
          48, Activation::silu, {layer + ".gate"}, LinearSpec{layer == "c" ? "c.up" : "up"}, {layer + ".down"}};
      builder.add_block<DecoderLayer>(layer,
                                      LayerSpec{32, {branch_of<FeedForward>(std::nullopt, mlp, std::int64_t{32})}});
    }
  };
  const Model model = build_model(architecture, {}, 0);
  EXPECT_THAT(joined_in(model), ElementsAre(Pair(Shape{96, 32}, 2)));
  EXPECT_EQ(model.blocks[0].parameters[1]->spec.name, "up.weight");
  EXPECT_EQ(model.blocks[0].parameters[1], model.blocks[1].parameters[1]);
}

/// Takes only k_proj whole, and adds its number of rows to each of its weights and to a state of its own.
class KeysOnly final : public TensorOptimizer {
 public:
  using TensorOptimizer::TensorOptimizer;

  std::optional<TensorState> state_for(const TensorFacts& tensor) const override {
    return tensor.name.ends_with("k_proj.weight") ? std::optional(TensorState{{"count"}}) : std::nullopt;
  }

  void update_tensor(const Kernels& /*kernels*/, const UpdateSettings& /*settings*/,
                     const TensorShare& share) const override {
    share.for_each_chunk({ChunkUse::change, ChunkUse::change}, [&](const Chunk& chunk) {
      for (const Tensor& values : {chunk.weights, chunk.state.at(0)}) values.add_(share.facts().shape[0]);
    });
  }
};

TEST(Members, AnOptimizerMayTakeOneAndLeaveItsNeighbours) {
  const RunFile run = loaded_run({"threads=1", "optimizer.name=sgd", "optimizer.momentum=0.5"});
  const LocalDevice device(run, {});
  const World world({}, at::kCPU);
  Engine engine(build_model(small_model("llama"), {}, 0), run.config, {}, world, device,
                std::make_unique<KeysOnly>(make_optimizer(run.config.optimizer, *run.registry)), 8);
  for (const auto& parameter : engine.model().parameters) parameter->gradient.fill_(1);
  engine.state().update({.lr = 0.25});

  const std::string prefix = "model.layers.0.self_attn.";
  std::map<std::string, float> values;
  for (const StatePiece& piece : engine.state().held_pieces()) {
    values[piece.spec->name] = piece.tensor.max().item<float>();
    EXPECT_EQ(piece.tensor.min().item<float>(), values[piece.spec->name]) << piece.spec->name;
  }
  for (const auto& [name, wanted] : {std::pair{prefix + "q_proj.weight", -0.25F},
                                     {prefix + "k_proj.weight", 16},
                                     {prefix + "v_proj.weight", -0.25F},
                                     {"count/" + prefix + "k_proj.weight", 16},
                                     {"velocity/" + prefix + "v_proj.weight", 1}})
    EXPECT_THAT(values, Contains(Pair(name, wanted)));
  EXPECT_FALSE(values.contains("velocity/" + prefix + "k_proj.weight"));
  EXPECT_EQ(engine.state().gradient_squares().item<double>(), 0);
}

}  // namespace
}  // namespace keel::testing
