#pragma once

#include <vector>

#include "base/numbers.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/matrix_ops.h"
#include "kernels/cpu/softmax_ops.h"

namespace keel::cpu {

/// A tile meets this many keys at a time.
constexpr Index block_keys = 96;

/// Up to tile_lanes (query, head) pairs of a segment that read one key/value head. The heads of a query are
/// neighbours, so a tile spans few queries and little of it is masked.
struct QueryTile {
  const AttentionSegment* segment = nullptr;
  Index kv_head = 0;
  Range pairs;
  Range keys;  ///< Within the segment: those that any pair sees.
};

/// Appends the tiles of one segment and key/value head, the costliest first.
void list_tiles(const AttentionProblem& problem, const AttentionSegment& segment, Index kv_head,
                std::vector<QueryTile>& tiles);

/// The steps that the forward and backward passes take on a tile. It handles two layouts: "rows" are
/// [tile_lanes, row_size], and "columns" are [head_size or keys, tile_lanes]. Keys and values are never packed.
class TileMath {
 public:
  TileMath(const AttentionProblem& problem, const QueryTile& tile);

  /// The floats that hold a tile's heads in either layout.
  static Index heads_size(const AttentionProblem& problem) { return tile_lanes * row_size(problem); }
  /// Likewise for a block's keys or values, and for its scores.
  static Index keys_size(const AttentionProblem& problem) { return block_keys * row_size(problem); }
  static constexpr Index scores_size = block_keys * tile_lanes;

  Rows as_rows(float* memory) const { return {memory, row_size(problem_)}; }

  /// The lane's index in [queries, heads].
  Index pair_index(Index lane) const { return pair_indices_[lane]; }
  /// The offset of a key of the segment in [keys, kv_heads, head_size].
  Index key_offset(Index key) const;

  /// Reads the tile's share of `from` [queries, heads, head_size], times `factor`, into both layouts.
  void gather(Array from, float factor, Rows rows, float* columns) const;
  void columns_to_rows(float* columns, Rows rows) const;
  Rows read_keys(Array from, Range keys, float* scratch) const;

  /// out [keys, lanes] = by_key [keys, head_size] x columns [head_size, lanes]
  void match(Rows by_key, Index keys, const float* columns, float* out) const;
  /// columns [head_size, lanes] += transposed by_key [keys, head_size] x weights [keys, lanes]
  void sum_over_keys(Rows by_key, Index keys, const float* weights, float* columns) const;
  /// by_key [keys, head_size] += weights [keys, lanes] x rows [lanes, head_size]
  void sum_over_lanes(const float* weights, Index keys, Rows rows, Rows by_key) const;

  ScoreBlock score_block(float* scores, Range keys) const;

 private:
  static Index row_size(const AttentionProblem& problem) { return round_up(problem.head_size, line_floats); }

  const MatrixOps& matrix_ = matrix_ops();
  const AttentionProblem& problem_;
  const QueryTile& tile_;
  Index padded_lanes_;
  Range keys_seen_by_all_;
  PerLane<Index> pair_indices_{};
  LaneMasks masks_{};
};

}  // namespace keel::cpu
