#pragma once

#include <span>
#include <vector>

#include "base/numbers.h"
#include "kernels/cpu/attention/attention.h"
#include "kernels/cpu/gemm/matrix_ops.h"
#include "kernels/cpu/softmax_ops.h"

namespace keel::cpu {

/// A tile meets this many keys at a time.
constexpr Index block_keys = 96;
/// The most tiles that meet a block of keys in turn.
constexpr Index bundle_tiles = 4;

/// Up to tile_lanes (query, head) pairs of a segment that read one key/value head. The heads of a query are
/// neighbours, so a tile spans few queries and little of it is masked.
struct QueryTile {
  const AttentionSegment* segment = nullptr;
  Index kv_head = 0;
  Range pairs;
  Range keys;  ///< Within the segment: those that any pair sees.
};

/// Neighbouring tiles, which share the cost of fetching each block of keys.
struct Bundle {
  std::array<QueryTile, bundle_tiles> slots;
  Index count = 0;

  std::span<const QueryTile> tiles() const { return std::span(slots).first(count); }
  Range keys() const { return {slots[0].keys.begin, slots[count - 1].keys.end}; }
};

/// Fewer than bundle_tiles if the threads would otherwise have too few bundles to share.
Index tiles_in_bundle(const AttentionProblem& problem, int threads);

/// Appends the bundles of one segment and key/value head, the costliest first.
void list_bundles(const AttentionProblem& problem, const AttentionSegment& segment, Index kv_head, Index tiles,
                  std::vector<Bundle>& bundles);

/// A block of a head's keys and values, copied to fp32 rows. In place, the rows lie far apart, and often all in the
/// same few cache sets.
class KeyBlock {
 public:
  /// The floats of a block's keys, or values.
  static Index size(const AttentionProblem& problem) { return block_keys * problem.head_size; }

  /// `memory` has room for both. The products with this block will fetch the `next` one.
  KeyBlock(const AttentionProblem& problem, const QueryTile& tile, Range keys, Range next, float* memory);

  /// Of its first key in [keys, kv_heads, head_size].
  Index offset() const { return offset_; }
  /// The rows from that key on of any [block_keys, head_size].
  Rows rows_from(Index key, float* block) const { return {block + (key - first_) * head_size_, head_size_}; }
  Rows keys_from(Index key) const { return rows_from(key, keys_); }
  Rows values_from(Index key) const { return rows_from(key, values_); }

  /// Has `product` fetch some of the next block.
  void look_ahead(BlockProduct& product);

 private:
  Index first_;
  Index head_size_;
  Index offset_;
  float* keys_;
  float* values_;
  Lookahead next_keys_;
  Lookahead next_values_;
};

/// The steps that the forward and backward passes take on a tile. It handles two layouts: "rows" are
/// [tile_lanes, row_size], and "columns" are [head_size or keys, tile_lanes].
class TileMath {
 public:
  TileMath(const AttentionProblem& problem, const QueryTile& tile);

  /// The floats that hold a tile's heads in either layout.
  static Index heads_size(const AttentionProblem& problem) { return tile_lanes * row_size(problem); }
  /// Likewise for a block's scores.
  static constexpr Index scores_size = block_keys * tile_lanes;

  Rows as_rows(float* memory) const { return {memory, row_size(problem_)}; }

  /// The lane's index in [queries, heads].
  Index pair_index(Index lane) const { return pair_indices_[lane]; }

  /// Asks for the tile's share of [queries, heads, head_size] at once, so that the waits for its rows overlap.
  void prefetch(const StridedArray& from) const;
  /// Reads the tile's share of `from` [queries, heads, head_size], times `factor`, into both layouts.
  void gather(const StridedArray& from, float factor, Rows rows, float* columns) const;
  void columns_to_rows(float* columns, Rows rows) const;

  /// Chooses the keys that the steps below work on, and returns them: those of `keys` that the tile sees.
  Range meet(KeyBlock& block, Range keys);

  /// out [keys, lanes] = by_key [keys, head_size] x columns [head_size, lanes]
  void match(Rows by_key, const float* columns, float* out) const;
  /// columns [head_size, lanes] += transposed by_key [keys, head_size] x weights [keys, lanes]
  void sum_over_keys(Rows by_key, const float* weights, float* columns) const;
  /// by_key [keys, head_size] += weights [keys, lanes] x rows [lanes, head_size]
  void sum_over_lanes(const float* weights, Rows rows, Rows by_key) const;

  ScoreBlock score_block(float* scores) const;

 private:
  static Index row_size(const AttentionProblem& problem) { return round_up(problem.head_size, line_floats); }

  /// Calls `step(lanes, keys)` for each run of lanes that need equally many of the keys.
  template <typename Step>
  void for_each_run(const Step& step) const;
  void multiply(BlockProduct product) const;

  const MatrixOps& matrix_ = matrix_ops();
  const AttentionProblem& problem_;
  const QueryTile& tile_;
  Index padded_lanes_;
  Range keys_seen_by_all_;
  PerLane<Index> pair_indices_{};
  LaneMasks masks_{};
  KeyBlock* block_ = nullptr;
  Range keys_;
  decltype(ScoreBlock::keys) needed_keys_{};
};

}  // namespace keel::cpu
