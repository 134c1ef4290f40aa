#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/numbers.h"
#include "kernels/cpu/attention/attention.h"
#include "kernels/cpu/workspace.h"

namespace keel::cpu {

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

/// A block of a head's keys and values, laid out for the products.
struct KeyBlock {
  /// It is given memory for `keys` and `values`, and the products with it will fetch the `next` block.
  KeyBlock(const AttentionProblem& problem, const QueryTile& tile, Range own, Range next, Heads key_memory,
           Heads value_memory);

  Range range;
  Index offset;  ///< Of its first key in [keys, kv_heads, head_size].
  Heads keys;
  Heads values;
  Lookahead next_keys;
  Lookahead next_values;
};

/// The steps that the forward and backward passes take on a tile, in the layouts of TileProducts.
class TileMath {
 public:
  TileMath(const AttentionProblem& problem, const QueryTile& tile);

  /// The floats that hold a tile's heads as rows or as columns.
  static Index heads_size(const AttentionProblem& problem) { return tile_lanes * problem.products->row_size(); }
  /// Likewise for a block's scores.
  static constexpr Index scores_size = block_keys * tile_lanes;

  Rows as_rows(float* memory) const { return {memory, problem_.products->row_size()}; }

  /// The lane's index in [queries, heads].
  Index pair_index(Index lane) const { return pair_indices_[lane]; }

  /// Asks for the tile's share of [queries, heads, head_size] at once, so that the waits for its rows overlap.
  void prefetch(const StridedArray& from) const;
  /// Reads the tile's share of `from` [queries, heads, head_size] into `rows`, and lays it out.
  void gather(const StridedArray& from, Rows rows, const Heads& to) const;
  void columns_to_rows(float* columns, Rows rows) const;

  /// Nothing, if the tile sees none of the block's keys. `scratch` is for the products.
  std::optional<Meeting> meet(KeyBlock& block, float* scratch) const;
  ScoreBlock score_block(const KeyBlock& block, const Meeting& meeting, float* scores) const;

 private:
  const AttentionProblem& problem_;
  const QueryTile& tile_;
  Index padded_lanes_;
  Range keys_seen_by_all_;
  PerLane<Index> pair_indices_{};
  LaneMasks masks_{};
};

}  // namespace keel::cpu
