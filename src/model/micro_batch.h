#pragma once

#include <cstdint>
#include <vector>

#include "comm/layout.h"
#include "data/dataset.h"
#include "kernels/kernels.h"

namespace keel {

/// This context rank's tokens of a micro-batch, a row each, on the device. Filler rows make the count divide over
/// ranks; they embed to zeros, have no target, and no real token attends to them.
struct MicroBatch {
  std::int64_t rows = 0;
  std::int64_t capacity = 0;  ///< The rows of a full micro-batch.
  Tensor tokens;              ///< [rows] int64; -1 for filler
  Tensor positions;           ///< [rows] int64, within the document
  Tensor dropout_keys;        ///< [rows] int64 below 2^32
  Tensor labelled_rows;       ///< [labelled] int64
  Tensor targets;             ///< [labelled] int64
  /// Queries are rows. Keys are the micro-batch's tokens in their own order.
  std::vector<AttentionSegment> segments;
  /// With context parallelism, [context * rows] int64: for each key, its place among all ranks' rows.
  Tensor key_order;
};

struct KeyedSample {
  Sample sample;
  std::uint64_t dropout_key = 0;
};

/// The rows that each context rank has for that many tokens.
std::int64_t rows_for_tokens(std::int64_t tokens, const Layout& layout);

/// `token_capacity` is the most tokens that a micro-batch of this run holds.
MicroBatch make_micro_batch(const std::vector<KeyedSample>& samples, std::int64_t token_capacity, const Layout& layout,
                            int context_rank, at::Device device);

/// New tokens of one text whose first `earlier` tokens are in a key/value cache.
MicroBatch make_continuation(const std::vector<TokenId>& tokens, std::int64_t earlier, at::Device device);

}  // namespace keel
