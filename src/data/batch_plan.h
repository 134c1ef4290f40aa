#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "data/dataset.h"

namespace keel {

struct PlannedSample {
  std::int64_t index = 0;  ///< In the dataset.
  std::int64_t slot = 0;   ///< In the global batch, so the same under every layout.
  SampleSize size;
};

/// Whole samples that are computed together. It may be empty.
using MicroBatchPlan = std::vector<PlannedSample>;

struct BatchLayout {
  std::int64_t data_ranks = 1;
  std::int64_t micro_batch_tokens = 0;  ///< The most that one micro-batch holds.
  /// A sample of n tokens counts as n + attention_weight * n * n units of work.
  double attention_weight = 0;
  /// If the shares need more, as ranks with many short samples may, they get equal numbers of samples instead.
  std::optional<std::int64_t> most_micro_batches;
  /// For a model with memory: each rank takes this many of the batch's places, always the same, in their order.
  std::optional<std::int64_t> streams_per_rank;
};

/// How one global batch is shared out. Every rank derives the same plan.
struct BatchPlan {
  /// [data rank][micro-batch]. All ranks have the same number of micro-batches, at least one.
  std::vector<std::vector<MicroBatchPlan>> ranks;
  std::int64_t tokens = 0;
  std::int64_t targets = 0;
};

/// Gives the ranks about equal work and, where the samples allow, tokens within a tenth of each other, in few
/// micro-batches of about equal work.
BatchPlan plan_batch(const Dataset& dataset, std::span<const std::int64_t> samples, const BatchLayout& layout);

}  // namespace keel
