#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "data/dataset.h"

namespace keel {

struct PlannedSample {
  std::int64_t index = 0;  ///< In the dataset.
  std::int64_t slot = 0;   ///< In the global batch, so the same under every layout.
  SampleSize size;         ///< As Dataset::quick_size() gives it.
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

/// All that planning needs to know of a global batch.
struct SizedBatch {
  std::vector<std::int64_t> samples;
  std::vector<SampleSize> sizes;  ///< By slot.
  std::int64_t longest = 0;       ///< Of the dataset.
};

/// Refuses a sample that does not fit a micro-batch.
SizedBatch size_batch(const Dataset& dataset, std::vector<std::int64_t> samples, const BatchLayout& layout);

/// How one global batch is shared out. All but `own` is the same on every rank.
struct BatchPlan {
  /// This data rank's micro-batches. All ranks have the same number, at least one.
  std::vector<MicroBatchPlan> own;
  std::vector<SampleSize> sizes;      ///< By slot. A sample that was left out has no tokens.
  std::vector<std::int32_t> rank_of;  ///< By slot.
  std::vector<std::int64_t> rank_tokens;
  std::int64_t samples = 0;
  std::int64_t tokens = 0;
  std::int64_t targets = 0;    ///< Those that were counted.
  bool has_uncounted = false;  ///< Some samples' were not.

  void leave_out(std::int64_t slot);
};

/// Gives the ranks about equal work and, where the samples allow, tokens within a tenth of each other, in few
/// micro-batches of about equal work. It takes n log n steps for n samples.
BatchPlan plan_batch(SizedBatch batch, const BatchLayout& layout, std::int64_t data_rank);

}  // namespace keel
