#include "kernels/cpu/attention_tile.h"

#include <algorithm>

#include "kernels/cpu/stage.h"

namespace keel::cpu {
namespace {

Range visible_keys(const AttentionProblem& problem, const AttentionSegment& segment, Index query) {
  if (!problem.causal) return {0, segment.keys};
  const Index end = query + segment.keys - segment.queries + 1;
  return {problem.window > 0 ? std::max<Index>(0, end - problem.window) : 0, end};
}

}  // namespace

void list_tiles(const AttentionProblem& problem, const AttentionSegment& segment, Index kv_head,
                std::vector<QueryTile>& tiles) {
  const Index group = problem.group_size();
  const Index pair_count = segment.queries * group;
  for (Index first = round_up(pair_count, tile_lanes) - tile_lanes; first >= 0; first -= tile_lanes) {
    const Range pairs{first, std::min(pair_count, first + tile_lanes)};
    const Range keys{visible_keys(problem, segment, first / group).begin,
                     visible_keys(problem, segment, (pairs.end - 1) / group).end};
    tiles.push_back({&segment, kv_head, pairs, keys});
  }
}

TileMath::TileMath(const AttentionProblem& problem, const QueryTile& tile)
    : problem_(problem),
      tile_(tile),
      padded_lanes_(round_up(tile.pairs.size(), line_floats)),
      keys_seen_by_all_(tile.keys) {
  const Index group = problem.group_size();
  const Index first_head = tile.kv_head * group;
  Index query = tile.pairs.begin / group;
  Index head = first_head + tile.pairs.begin % group;
  for (Index lane = 0; lane < tile.pairs.size(); ++lane) {
    const Index row = tile.segment->first_query + query;
    const Range visible = visible_keys(problem, *tile.segment, query);
    keys_seen_by_all_ = overlap(keys_seen_by_all_, visible);
    pair_indices_[lane] = row * problem.heads + head;
    masks_.first_key[lane] = visible.begin;
    masks_.key_count[lane] = visible.size();
    if (problem.dropout_rate > 0) {
      masks_.seed[lane] =
          dropout_mask::row_seed(problem.row_keys[row], dropout_mask::head_site(problem.first_site, head));
    }
    if (++head == first_head + group) {
      head = first_head;
      ++query;
    }
  }
}

Index TileMath::key_offset(Index key) const {
  return (tile_.segment->first_key + key) * problem_.key_stride() + tile_.kv_head * problem_.head_size;
}

void TileMath::gather(Array from, float factor, Rows rows, float* columns) const {
  const RowOps& ops = row_ops();
  const Index size = problem_.head_size;
  const Index used = tile_.pairs.size();
  for (Index lane = 0; lane < used; ++lane) {
    ops.widen(from + pair_index(lane) * size, rows[lane], size);
    std::fill(rows[lane] + size, rows[lane + 1], 0.0F);
  }
  std::fill(rows[used], rows[padded_lanes_], 0.0F);
  if (factor != 1) ops.scale(rows.data, factor, rows.data, used * rows.stride);
  matrix_.transpose(rows, padded_lanes_, size, {columns, tile_lanes});
}

void TileMath::columns_to_rows(float* columns, Rows rows) const {
  matrix_.transpose({columns, tile_lanes}, problem_.head_size, padded_lanes_, rows);
}

Rows TileMath::read_keys(Array from, Range keys, float* scratch) const {
  return as_fp32_rows(from + key_offset(keys.begin), problem_.key_stride(), keys.size(), problem_.head_size, scratch);
}

void TileMath::match(Rows by_key, Index keys, const float* columns, float* out) const {
  matrix_.multiply({.left = {.data = by_key.data, .row_stride = by_key.stride},
                    .right = {columns, tile_lanes, matrix_.tile_columns},
                    .out = {out, tile_lanes},
                    .rows = keys,
                    .columns = padded_lanes_,
                    .depth = problem_.head_size});
}

void TileMath::sum_over_keys(Rows by_key, Index keys, const float* weights, float* columns) const {
  matrix_.multiply({.left = {.data = by_key.data, .row_stride = 1, .depth_stride = by_key.stride},
                    .right = {weights, tile_lanes, matrix_.tile_columns},
                    .out = {columns, tile_lanes},
                    .rows = problem_.head_size,
                    .columns = padded_lanes_,
                    .depth = keys,
                    .accumulate = true});
}

void TileMath::sum_over_lanes(const float* weights, Index keys, Rows rows, Rows by_key) const {
  matrix_.multiply({.left = {.data = weights, .row_stride = tile_lanes},
                    .right = {rows.data, rows.stride, matrix_.tile_columns},
                    .out = by_key,
                    .rows = keys,
                    .columns = problem_.head_size,
                    .depth = tile_.pairs.size(),
                    .accumulate = true});
}

ScoreBlock TileMath::score_block(float* scores, Range keys) const {
  return {.scores = scores,
          .first_key = keys.begin,
          .keys = keys.size(),
          .lanes = padded_lanes_,
          .masks = masks_,
          .all_visible = overlap(keys, keys_seen_by_all_) == keys,
          .dropout = DropoutRule(problem_.dropout_rate)};
}

}  // namespace keel::cpu
