#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <thread>

#include "base/random.h"
#include "data/batching/batch_order.h"
#include "data/batching/batch_planner.h"
#include "support/fixtures.h"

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
    if (asked) asked(index);
    const auto tokens = static_cast<std::int32_t>(shortest + subkey(3, index) % (seq_length - shortest + 1));
    return {tokens, tokens / 2};
  }
  Sample sample(std::int64_t /*index*/) const override { return {}; }
  std::int64_t longest() const override { return seq_length; }
  std::string origin(std::int64_t /*index*/) const override { return ""; }
  std::string fingerprint() const override { return ""; }

  std::int32_t shortest;
  std::function<void(std::int64_t)> asked;
};

BatchPlan plan_of(const Dataset& dataset, const Indices& samples, const BatchLayout& layout, std::int64_t rank = 0) {
  return plan_batch(size_batch(dataset, samples, layout), layout, rank);
}

Indices own_samples(const BatchPlan& plan) {
  Indices samples;
  for (const MicroBatchPlan& micro_batch : plan.own)
    std::ranges::transform(micro_batch, std::back_inserter(samples), &PlannedSample::index);
  return samples;
}

/// Checks what every plan promises, and returns the busiest rank's work as a multiple of the mean.
double checked_imbalance(const Dataset& dataset, std::int64_t count, const BatchLayout& layout) {
  const Indices samples = BatchOrder(dataset.size(), count, true, 9).batch(1);
  const BatchPlan plan = plan_of(dataset, samples, layout);
  Indices tokens(layout.data_ranks);
  Indices numbers(layout.data_ranks);
  std::int64_t targets = 0;
  std::vector<double> loads(layout.data_ranks);
  for (std::int64_t slot = 0; slot < count; ++slot) {
    const SampleSize size = dataset.sample_size(samples[slot]);
    const std::int32_t rank = plan.rank_of.at(slot);
    ++numbers.at(rank);
    tokens[rank] += size.tokens;
    targets += size.targets;
    loads[rank] += size.tokens * (1 + layout.attention_weight * size.tokens);
  }
  EXPECT_TRUE(plan.rank_tokens == tokens);
  EXPECT_EQ(plan.tokens, std::accumulate(tokens.begin(), tokens.end(), std::int64_t{0}));
  EXPECT_EQ(plan.targets, targets);
  // Every rank's own plan, or eight of thousands.
  for (std::int64_t rank = 0; rank < layout.data_ranks; rank += (layout.data_ranks + 7) / 8) {
    const BatchPlan other = plan_of(dataset, samples, layout, rank);
    EXPECT_TRUE(other.rank_of == plan.rank_of);
    EXPECT_EQ(other.own.size(), std::max<std::size_t>(plan.own.size(), 1));
    std::set<std::int64_t> slots;
    for (const MicroBatchPlan& micro_batch : other.own) {
      std::int64_t filled = 0;
      for (const PlannedSample& sample : micro_batch) {
        EXPECT_TRUE(slots.insert(sample.slot).second);
        EXPECT_EQ(plan.rank_of[sample.slot], rank);
        EXPECT_EQ(sample.index, samples[sample.slot]);
        filled += dataset.sample_size(sample.index).tokens;
      }
      EXPECT_LE(filled, layout.micro_batch_tokens);
    }
    EXPECT_EQ(std::ssize(slots), numbers[rank]);
  }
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
  EXPECT_EQ(plan_of(full, first_indices(16), {2, 2048, 0}).own.size(), 4);
  const BatchPlan plan = plan_of(SizedDataset(1), first_indices(2000), {1, 4096, 0});
  EXPECT_LE(plan.own.size(), plan.tokens / 4096 + 2);
}

TEST(BatchPlan, RanksWithoutSamplesGetAnEmptyMicroBatch) {
  const BatchPlan plan = plan_of(SizedDataset(1), first_indices(1), {3, 1024, 0}, 2);
  EXPECT_THAT(plan.own, ElementsAre(::testing::IsEmpty()));
}

TEST(BatchPlanner, PlansTheNextBatchWhileTheCallerGoesOn) {
  SizedDataset dataset(1);
  const BatchOrder order(dataset.size(), 8 * std::int64_t{4096}, true, 9);
  const auto samples_of = [&](std::int64_t step) { return [&order, step] { return order.batch(step); }; };
  BatchPlanner planner({4096, 2048, 1e-4}, 77, /*threads_may_ask=*/true);
  const Indices wanted = own_samples(*planner.plan(dataset, order.batch(2)));

  std::promise<void> may_answer;
  dataset.asked = [gate = may_answer.get_future().share()](std::int64_t) { gate.wait(); };
  const auto started = planner.start(dataset, 2, samples_of(2));
  may_answer.set_value();
  const BatchPlanner::SharedPlan plan = planner.take(dataset, 2, samples_of(2));
  EXPECT_EQ(plan, started.get());
  EXPECT_EQ(own_samples(*plan), wanted);

  // As after a rollback.
  dataset.asked = nullptr;
  planner.start(dataset, 3, samples_of(3));
  EXPECT_EQ(own_samples(*planner.take(dataset, 2, samples_of(2))), wanted);
}

TEST(BatchPlanner, AnErrorWaitsForItsUpdateAndAPlugInMeetsNoOtherThread) {
  for (const bool threads_may_ask : {true, false}) {
    SizedDataset dataset(1);
    dataset.asked = [threads_may_ask, caller = std::this_thread::get_id()](std::int64_t index) {
      EXPECT_TRUE(threads_may_ask || std::this_thread::get_id() == caller);
      if (index == 5) throw bad_input("no five.");
    };
    BatchPlanner planner({2, 2048, 0}, 0, threads_may_ask);
    const auto good = [] { return first_indices(4); };
    const auto bad = [] { return first_indices(8); };
    planner.start(dataset, 2, bad);
    EXPECT_EQ(planner.take(dataset, 1, good)->samples, 4);
    planner.start(dataset, 2, bad);
    EXPECT_EQ(testing::error_of([&] { planner.take(dataset, 2, good); }), "no five.");
  }
}

}  // namespace
}  // namespace keel
