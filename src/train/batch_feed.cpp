#include "train/batch_feed.h"

#include <ranges>

#include "base/random.h"
#include "base/text.h"

namespace keel {

std::vector<std::string> FedBatch::origins() const {
  constexpr std::size_t most = 4096;
  std::vector<std::string> places;
  std::int64_t others = 0;
  for (const PlannedSample& planned : own | std::views::join) {
    if (places.size() < most) {
      places.push_back(dataset->origin(planned.index));
    } else {
      ++others;
    }
  }
  if (others > 0) places.push_back(counted(others, "further sample"));
  return places;
}

std::int64_t micro_batch_tokens(const TrainConfig& config, std::int64_t seq_length, std::int64_t longest,
                                int data_ranks) {
  return std::min(config.micro_batch * seq_length, divide_up(config.global_batch, data_ranks) * longest);
}

std::int64_t most_micro_batches(const TrainConfig& config, std::int64_t seq_length, std::int64_t longest,
                                int data_ranks) {
  return divide_up(divide_up(config.global_batch, data_ranks),
                   micro_batch_tokens(config, seq_length, longest, data_ranks) / longest);
}

std::int64_t batch_bookkeeping_bytes(const TrainConfig& config, std::int64_t seq_length, std::int64_t longest,
                                     int data_ranks) {
  // Every rank plans the whole batch: the order of this update and the next, the sizes, and the lists of `plan_batch`.
  constexpr std::int64_t per_sample = 160;
  constexpr std::int64_t per_micro_batch = 192;
  // Its vectors, its attention segment and its window, while its micro-batch is made and run.
  constexpr std::int64_t per_fed_sample = 384;
  const std::int64_t fed =
      std::min(divide_up(config.global_batch, data_ranks), micro_batch_tokens(config, seq_length, longest, data_ranks));
  return config.global_batch * per_sample + fed * per_fed_sample +
         data_ranks * most_micro_batches(config, seq_length, longest, data_ranks) * per_micro_batch;
}

BatchFeed::BatchFeed(const RankContext& context, const Engine& engine, std::int64_t seq_length, std::int64_t longest,
                     const MediaFormats& media)
    : mesh_(engine.mesh()),
      device_(context.device.where()),
      global_batch_(context.run.config.train.global_batch),
      dropout_key_(root_key(context.run.config.train.seed, RandomUse::dropout)),
      media_(std::make_unique<MediaFeed>(context, media, mesh_.here().pipeline == 0)),
      transformer_(context.run, context.world, seq_length, engine.model().vocabulary,
                   engine.memory() != nullptr && engine.memory()->carries_anything()) {
  const TrainConfig& config = context.run.config.train;
  layout_ = {.data_ranks = mesh_.layout().data,
             .micro_batch_tokens = micro_batch_tokens(config, seq_length, longest, mesh_.layout().data),
             .attention_weight = engine.attention_weight(),
             .most_micro_batches = most_micro_batches(config, seq_length, longest, mesh_.layout().data)};
  const DataConfig& data = context.run.config.data;
  attends_across_ = data.restart_positions && !data.isolate_documents && engine.memory() == nullptr;
  if (engine.memory() != nullptr) layout_.streams_per_rank = engine.memory()->streams();
}

void BatchFeed::prepare(const Dataset& dataset, std::span<const std::int64_t> samples) const {
  if (dataset.decoding_bytes() > 0)
    media_->prepare(dataset, plan_batch(dataset, samples, layout_).ranks[mesh_.here().data]);
}

FedBatch BatchFeed::feed(const Dataset& dataset, std::span<const std::int64_t> samples, std::int64_t step) const {
  BatchPlan plan = plan_batch(dataset, samples, layout_);
  BatchPixels pixels = media_->take(dataset, plan, mesh_.here().data);
  std::int64_t fed_samples = 0;
  std::vector<std::int64_t> rank_tokens;
  for (const auto& micro_batches : plan.ranks) {
    std::int64_t& tokens = rank_tokens.emplace_back();
    for (const MicroBatchPlan& micro_batch : micro_batches) {
      fed_samples += std::ssize(micro_batch);
      for (const PlannedSample& planned : micro_batch) tokens += planned.size.tokens;
    }
  }
  std::vector<MicroBatchPlan> own = std::move(plan.ranks[mesh_.here().data]);
  plan.ranks.clear();
  const auto count = static_cast<int>(own.size());
  auto make = [this, &dataset, own, pixels = std::move(pixels), step,
               step_key = subkey(dropout_key_, step)](int index) {
    std::vector<KeyedSample> keyed;
    for (const PlannedSample& planned : own[index]) {
      keyed.push_back({dataset.sample(planned.index), subkey(step_key, planned.slot)});
      keyed.back().stream = planned.slot % layout_.streams_per_rank.value_or(1);
      keyed.back().attends_across = attends_across_;
      if (pixels.contains(planned.slot)) keyed.back().pixels = pixels.at(planned.slot);
    }
    MicroBatch batch =
        make_micro_batch(keyed, layout_.micro_batch_tokens, mesh_.layout(), mesh_.here().context, device_);
    batch.step = step;
    batch.step_key = step_key;
    return batch;
  };
  return {.workload = {.micro_batches = count,
                       .micro_batch = std::move(make),
                       .targets = plan.targets,
                       .samples = fed_samples},
          .own = std::move(own),
          .tokens = plan.tokens,
          .least_rank_tokens = std::ranges::min(rank_tokens),
          .most_rank_tokens = std::ranges::max(rank_tokens),
          .dataset = &dataset};
}

}  // namespace keel
