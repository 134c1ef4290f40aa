#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "base/random.h"
#include "data/batch_order.h"
#include "data/batch_plan.h"

namespace keel {
namespace {

using ::testing::ElementsAre;
using Indices = std::vector<std::int64_t>;

Indices first_indices(std::int64_t count) {
  Indices indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

TEST(BatchOrder, EachEpochHoldsEverySampleOnce) {
  for (const std::int64_t samples : {1, 2, 7, 64, 1001}) {
    const BatchOrder order(samples, 8, true, 1);
    for (std::int64_t epoch = 0; epoch < 2; ++epoch) {
      Indices seen;
      for (std::int64_t step = 1; step <= order.steps_per_epoch(); ++step) {
        const Indices batch = order.batch(epoch * order.steps_per_epoch() + step);
        seen.insert(seen.end(), batch.begin(), batch.end());
      }
      std::ranges::sort(seen);
      EXPECT_EQ(seen, first_indices(samples));
    }
  }
}

TEST(BatchOrder, FollowsTheFileWhenNotShuffled) {
  const BatchOrder order(5, 3, false, 1);
  EXPECT_THAT(order.batch(2), ElementsAre(3, 4));
  EXPECT_THAT(order.batch(3), ElementsAre(0, 1, 2));
}

// Checkpoints hold only the step, so a change here would change what resumed runs train on.
TEST(BatchOrder, NeverChanges) {
  EXPECT_THAT(BatchOrder(10, 10, true, 1234).batch(1), ElementsAre(3, 5, 6, 2, 9, 0, 8, 7, 4, 1));
  EXPECT_THAT(BatchOrder(10, 4, true, 1234).batch(5), ElementsAre(6, 2, 4, 1));
  EXPECT_THAT(BatchOrder(1'000'000'000'000, 2, true, 7).batch(3), ElementsAre(464988523993, 414701710671));
}

TEST(BatchOrder, IsUniformOnTinyDatasets) {
  for (const auto& [samples, orders] : {std::pair{2, 2}, {3, 6}, {4, 24}}) {
    const BatchOrder order(samples, samples, true, 5);
    std::map<Indices, int> counts;
    for (int epoch = 1; epoch <= 1000 * orders; ++epoch) ++counts[order.batch(epoch)];
    EXPECT_EQ(counts.size(), orders);
    for (const auto& [permutation, count] : counts) EXPECT_NEAR(count, 1000, 125);
  }
}

constexpr std::int32_t seq_length = 1024;

/// Samples of seeded lengths from `shortest` to seq_length.
struct SizedDataset final : Dataset {
  explicit SizedDataset(std::int32_t least) : shortest(least) {}
  std::int64_t size() const override { return 1 << 30; }
  SampleSize sample_size(std::int64_t index) const override {
    const auto tokens = static_cast<std::int32_t>(shortest + subkey(3, index) % (seq_length - shortest + 1));
    return {tokens, tokens / 2};
  }
  Sample sample(std::int64_t /*index*/) const override { return {}; }
  std::int64_t longest() const override { return seq_length; }
  std::string origin(std::int64_t /*index*/) const override { return ""; }
  std::string fingerprint() const override { return ""; }

  std::int32_t shortest;
};

/// Checks what every plan promises, and returns the busiest rank's work as a multiple of the mean.
double checked_imbalance(const Dataset& dataset, std::int64_t count, const BatchLayout& layout) {
  const Indices samples = BatchOrder(dataset.size(), count, true, 9).batch(1);
  const BatchPlan plan = plan_batch(dataset, samples, layout);
  EXPECT_EQ(plan.ranks.size(), layout.data_ranks);
  Indices placed(count, -1);
  std::int64_t tokens = 0;
  std::int64_t targets = 0;
  std::vector<double> loads;
  for (const auto& rank : plan.ranks) {
    EXPECT_EQ(rank.size(), std::max<std::size_t>(plan.ranks[0].size(), 1));
    double& work = loads.emplace_back();
    for (const MicroBatchPlan& micro_batch : rank) {
      const std::int64_t before = tokens;
      for (const PlannedSample& sample : micro_batch) {
        placed[sample.slot] = placed[sample.slot] == -1 ? sample.index : -2;
        tokens += sample.size.tokens;
        targets += sample.size.targets;
        work += sample.size.tokens * (1 + layout.attention_weight * sample.size.tokens);
      }
      EXPECT_LE(tokens - before, layout.micro_batch_tokens);
    }
  }
  EXPECT_TRUE(placed == samples);
  EXPECT_EQ(plan.tokens, tokens);
  EXPECT_EQ(plan.targets, targets);
  return std::ranges::max(loads) * layout.data_ranks / std::accumulate(loads.begin(), loads.end(), 0.0);
}

TEST(BatchPlan, PlacesEverySampleOnceWithinTheLimit) {
  for (const std::int64_t count : {1, 2, 5, 16, 100}) {
    for (const std::int64_t ranks : {1, 2, 3, 8}) {
      for (const std::int64_t tokens : {1024, 4096}) checked_imbalance(SizedDataset(1), count, {ranks, tokens, 1e-3});
    }
  }
}

TEST(BatchPlan, BalancesFewRanksAndThousands) {
  EXPECT_LT(checked_imbalance(SizedDataset(1), 16, {2, 2048, 1e-3}), 1.02);
  EXPECT_LT(checked_imbalance(SizedDataset(300), 40, {8, 2048, 0}), 1.02);
  EXPECT_LT(checked_imbalance(SizedDataset(300), 49152, {16384, 2048, 1e-4}), 1.01);
  EXPECT_LT(checked_imbalance(SizedDataset(1), 40000, {16384, 2048, 1e-4}), 1.03);
}

TEST(BatchPlan, UsesNoMoreMicroBatchesThanItNeeds) {
  const SizedDataset full(seq_length);
  EXPECT_EQ(plan_batch(full, first_indices(16), {2, 2048, 0}).ranks[0].size(), 4);
  const BatchPlan plan = plan_batch(SizedDataset(1), first_indices(2000), {1, 4096, 0});
  EXPECT_LE(plan.ranks[0].size(), plan.tokens / 4096 + 2);
}

TEST(BatchPlan, RanksWithoutSamplesGetAnEmptyMicroBatch) {
  const BatchPlan plan = plan_batch(SizedDataset(1), first_indices(1), {3, 1024, 0});
  EXPECT_THAT(plan.ranks[2], ElementsAre(::testing::IsEmpty()));
}

}  // namespace
}  // namespace keel
