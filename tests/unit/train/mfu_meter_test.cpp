#include "train/mfu_meter.h"

#include "support/fixtures.h"
#include "support/runs.h"

namespace keel::testing {
namespace {

// The benchmark's `dense` model.
constexpr double layers = 8;
constexpr double hidden = 576;
constexpr double layer_weights = layers * hidden * (2 * hidden + 2 * 192 + 3 * 1536);
constexpr double output_weights = hidden * 49152;

Model dense_model(std::optional<std::int64_t> lora_rank, const std::string& window) {
  const ScratchFolder folder;
  const fs::path config = folder.write("config.json", R"({"model_type": "mistral", "vocab_size": 49152,
      "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 8, "num_attention_heads": 9,
      "num_key_value_heads": 3, "tie_word_embeddings": true, "sliding_window": )" +
                                                          window + "}");
  Architecture architecture = built_in_architecture(HfConfig::read(config));
  architecture.lora.rank = lora_rank;
  return build_model(architecture, {}, 0);
}

double operations_of(SampleSize sample, std::optional<std::int64_t> lora_rank, const std::string& window = "null") {
  return MfuMeter(dense_model(lora_rank, window), 1).operations(sample);
}

TEST(MfuMeter, CountsSixOperationsAWeightAndTheOutputLayerForLabelsOnly) {
  const double in_layers = 6 * 1024 * (layer_weights + layers * hidden * 1024);
  EXPECT_DOUBLE_EQ(operations_of({1024, 600}, {}), in_layers + 6 * 600 * output_weights);
}

TEST(MfuMeter, CountsFourForAFrozenWeight) {
  const double adapters = layers * 8 * (9 * hidden + 2 * 192 + 3 * 1536);
  const double wanted = 100 * (4 * (layer_weights + output_weights) + 6 * (adapters + layers * hidden * 100));
  EXPECT_NEAR(operations_of({100, 100}, 8) / wanted, 1, 1e-9);
}

TEST(MfuMeter, CountsTwoForAForwardPassAlone) {
  const Model model = dense_model({}, "null");
  EXPECT_DOUBLE_EQ(MfuMeter(model, 1).for_forward_pass(model).operations({1024, 600}),
                   2 * 1024 * (layer_weights + layers * hidden * 1024) + 2 * 600 * output_weights);
}

TEST(MfuMeter, LeavesOutTheKeysBeyondAWindow) {
  const double hidden_pairs = 900.0 * 900 / 2;
  EXPECT_DOUBLE_EQ(operations_of({1000, 0}, {}) - operations_of({1000, 0}, {}, "100"),
                   12 * layers * hidden * hidden_pairs);
}

}  // namespace
}  // namespace keel::testing
