#include "train/batch_feed.h"

#include "base/random.h"

namespace keel {

BatchFeed::BatchFeed(const Engine& engine, at::Device device, const TrainConfig& config, std::int64_t seq_length,
                     std::int64_t longest)
    : mesh_(engine.mesh()),
      device_(device),
      global_batch_(config.global_batch),
      dropout_key_(root_key(config.seed, RandomUse::dropout)),
      layout_{.data_ranks = mesh_.layout().data,
              // Every micro-batch takes the memory of a full one, so it is no larger than a rank's share needs.
              .micro_batch_tokens = std::min(config.micro_batch * seq_length,
                                             divide_up(config.global_batch, mesh_.layout().data) * longest),
              .attention_weight = engine.attention_weight()} {}

FedBatch BatchFeed::feed(const Dataset& dataset, std::span<const std::int64_t> samples, std::int64_t step) const {
  BatchPlan plan = plan_batch(dataset, samples, layout_);
  std::vector<MicroBatchPlan> own = std::move(plan.ranks[mesh_.here().data]);
  const auto count = static_cast<int>(own.size());
  auto make = [this, &dataset, own = std::move(own), step_key = subkey(dropout_key_, step)](int index) {
    std::vector<KeyedSample> keyed;
    for (const PlannedSample& planned : own[index])
      keyed.push_back({dataset.sample(planned.index), subkey(step_key, planned.slot)});
    return make_micro_batch(keyed, layout_.micro_batch_tokens, mesh_.layout(), mesh_.here().context, device_);
  };
  return {.workload = {.micro_batches = count, .micro_batch = std::move(make), .targets = plan.targets},
          .tokens = plan.tokens};
}

}  // namespace keel
