#include "kernels/cpu/attention/attention_tile.h"

#include <algorithm>

#include "kernels/cpu/gemm/matrix_ops.h"

namespace keel::cpu {
namespace {

Range visible_keys(const AttentionProblem& problem, const AttentionSegment& segment, Index query) {
  if (!problem.causal) return {0, segment.keys};
  const Index end = query + segment.keys - segment.queries + 1;
  return {problem.window > 0 ? std::max<Index>(0, end - problem.window) : 0, end};
}

}  // namespace

Index tiles_in_bundle(const AttentionProblem& problem, int threads) {
  constexpr Index least_bundles_per_thread = 8;
  Index pairs = 0;
  for (const AttentionSegment& segment : problem.segments) pairs += segment.queries * problem.heads;
  return std::clamp<Index>(pairs / (tile_lanes * least_bundles_per_thread * threads), 1, bundle_tiles);
}

void list_bundles(const AttentionProblem& problem, const AttentionSegment& segment, Index kv_head, Index tiles,
                  std::vector<Bundle>& bundles) {
  const Index group = problem.group_size();
  const Index pair_count = segment.queries * group;
  const Index step = tiles * tile_lanes;
  for (Index start = round_up(pair_count, step) - step; start >= 0; start -= step) {
    Bundle& bundle = bundles.emplace_back();
    for (Index first = start; first < std::min(pair_count, start + step); first += tile_lanes) {
      const Range pairs{first, std::min(pair_count, first + tile_lanes)};
      const Range keys{visible_keys(problem, segment, first / group).begin,
                       visible_keys(problem, segment, (pairs.end - 1) / group).end};
      bundle.slots[bundle.count++] = {&segment, kv_head, pairs, keys};
    }
  }
}

KeyBlock::KeyBlock(const AttentionProblem& problem, const QueryTile& tile, Range own, Range next, Heads key_memory,
                   Heads value_memory)
    : range(own),
      offset((tile.segment->first_key + own.begin) * problem.key_width() + tile.kv_head * problem.head_size),
      keys(key_memory),
      values(value_memory) {
  const auto take = [&](const StridedArray& all, Heads& block) {
    const Index stride = problem.key_width() + all.gap;
    const Array first = all.at(offset);
    problem.products->lay_out_keys(first, stride, own.size(), block);
    return next.empty() ? Lookahead()
                        : Lookahead(first + (next.begin - own.begin) * stride, stride, next.size(), problem.head_size);
  };
  next_keys = take(problem.key, keys);
  next_values = take(problem.value, values);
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

void TileMath::prefetch(const StridedArray& from) const {
  const Index size = problem_.head_size;
  for (Index lane = 0; lane < tile_.pairs.size(); ++lane)
    Lookahead(from.at(pair_index(lane) * size), 0, 1, size).fetch_all();
}

void TileMath::gather(const StridedArray& from, Rows rows, const Heads& to) const {
  const RowOps& ops = row_ops();
  const Index size = problem_.head_size;
  const Index used = tile_.pairs.size();
  prefetch(from);
  for (Index lane = 0; lane < used; ++lane) {
    ops.widen(from.at(pair_index(lane) * size), rows[lane], size);
    std::fill(rows[lane] + size, rows[lane + 1], 0.0F);
  }
  std::fill(rows[used], rows[padded_lanes_], 0.0F);
  problem_.products->lay_out_lanes(rows, used, to);
}

void TileMath::columns_to_rows(float* columns, Rows rows) const {
  matrix_ops().transpose({columns, tile_lanes}, problem_.head_size, padded_lanes_, rows);
}

std::optional<Meeting> TileMath::meet(KeyBlock& block, float* scratch) const {
  const TileProducts& products = *problem_.products;
  const Range seen = overlap(block.range, tile_.keys);
  if (seen.empty()) return std::nullopt;
  Meeting meeting{.first_key = (seen.begin - block.range.begin) / products.key_step() * products.key_step(),
                  .lanes = tile_.pairs.size(),
                  .next_keys = &block.next_keys,
                  .next_values = &block.next_values,
                  .scratch = scratch};
  const Range keys{block.range.begin + meeting.first_key, seen.end};
  // Under a causal mask the first lanes need the fewest keys.
  for (Index first = 0; first < padded_lanes_; first += line_floats) {
    const Index last = std::min(round_up(first + 1, products.lane_step()), meeting.lanes) - 1;
    const Index needed = std::max<Index>(0, Index{masks_.first_key[last]} + masks_.key_count[last] - keys.begin);
    meeting.keys[first / line_floats] = std::min(keys.size(), round_up(needed, tile_rows));
  }
  return meeting;
}

ScoreBlock TileMath::score_block(const KeyBlock& block, const Meeting& meeting, float* scores) const {
  const Index first_key = block.range.begin + meeting.first_key;
  return {.scores = scores,
          .scale = problem_.scale,
          .soft_cap = problem_.soft_cap,
          .first_key = first_key,
          .keys = meeting.keys,
          .lanes = padded_lanes_,
          .masks = masks_,
          .seen_by_all = shifted(overlap({first_key, block.range.end}, keys_seen_by_all_), -first_key),
          .dropout = DropoutRule(problem_.dropout_rate)};
}

}  // namespace keel::cpu
