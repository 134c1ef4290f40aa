#include "kernels/cpu/attention/attention_tile.h"

#include <algorithm>

#include "kernels/cpu/gemm/stage.h"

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

KeyBlock::KeyBlock(const AttentionProblem& problem, const QueryTile& tile, Range keys, Range next, float* memory)
    : first_(keys.begin),
      head_size_(problem.head_size),
      offset_((tile.segment->first_key + first_) * problem.key_width() + tile.kv_head * head_size_),
      keys_(memory),
      values_(memory + size(problem)) {
  const auto take = [&](const StridedArray& all, Rows block) {
    const Index stride = problem.key_width() + all.gap;
    const Array first = all.at(offset_);
    widen_rows(first, stride, keys.size(), head_size_, block);
    return next.empty() ? Lookahead()
                        : Lookahead(first + (next.begin - first_) * stride, stride, next.size(), head_size_);
  };
  next_keys_ = take(problem.key, keys_from(first_));
  next_values_ = take(problem.value, values_from(first_));
}

void KeyBlock::look_ahead(BlockProduct& product) {
  if (next_values_.is_done()) return;
  product.first_ahead = &next_keys_;
  product.second_ahead = &next_values_;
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

void TileMath::gather(const StridedArray& from, float factor, Rows rows, float* columns) const {
  const RowOps& ops = row_ops();
  const Index size = problem_.head_size;
  const Index used = tile_.pairs.size();
  prefetch(from);
  for (Index lane = 0; lane < used; ++lane) {
    ops.widen(from.at(pair_index(lane) * size), rows[lane], size);
    std::fill(rows[lane] + size, rows[lane + 1], 0.0F);
  }
  std::fill(rows[used], rows[padded_lanes_], 0.0F);
  if (factor != 1) ops.scale(rows.data, factor, rows.data, used * rows.stride);
  matrix_.transpose(rows, padded_lanes_, size, {columns, tile_lanes});
}

void TileMath::columns_to_rows(float* columns, Rows rows) const {
  matrix_.transpose({columns, tile_lanes}, problem_.head_size, padded_lanes_, rows);
}

Range TileMath::meet(KeyBlock& block, Range keys) {
  block_ = &block;
  keys_ = overlap(keys, tile_.keys);
  // Under a causal mask the first lanes need the fewest keys. Products are cut only between their tiles.
  const Index width = std::max(line_floats, matrix_.tile_columns);
  for (Index first = 0; first < padded_lanes_; first += line_floats) {
    const Index last = std::min(round_up(first + 1, width), tile_.pairs.size()) - 1;
    const Index seen = std::max<Index>(0, Index{masks_.first_key[last]} + masks_.key_count[last] - keys_.begin);
    needed_keys_[first / line_floats] = std::min(keys_.size(), round_up(seen, tile_rows));
  }
  return keys_;
}

template <typename Step>
void TileMath::for_each_run(const Step& step) const {
  for (Index first = 0, end = line_floats; first < padded_lanes_; end += line_floats) {
    const Index keys = needed_keys_[first / line_floats];
    if (end < padded_lanes_ && needed_keys_[end / line_floats] == keys) continue;
    if (keys > 0) step(Range{first, end}, keys);
    first = end;
  }
}

void TileMath::multiply(BlockProduct product) const {
  block_->look_ahead(product);
  matrix_.multiply(product);
}

void TileMath::match(Rows by_key, const float* columns, float* out) const {
  for_each_run([&](Range lanes, Index keys) {
    multiply({.left = {.data = by_key.data, .row_stride = by_key.stride},
              .right = {columns + lanes.begin, tile_lanes, matrix_.tile_columns},
              .out = {out + lanes.begin, tile_lanes},
              .rows = keys,
              .columns = lanes.size(),
              .depth = problem_.head_size});
  });
}

void TileMath::sum_over_keys(Rows by_key, const float* weights, float* columns) const {
  for_each_run([&](Range lanes, Index keys) {
    multiply({.left = {.data = by_key.data, .row_stride = 1, .depth_stride = by_key.stride},
              .right = {weights + lanes.begin, tile_lanes, matrix_.tile_columns},
              .out = {columns + lanes.begin, tile_lanes},
              .rows = problem_.head_size,
              .columns = lanes.size(),
              .depth = keys,
              .accumulate = true});
  });
}

void TileMath::sum_over_lanes(const float* weights, Rows rows, Rows by_key) const {
  Index done = 0;
  // The keys that a run is the first to need are summed over it and all later lanes.
  for_each_run([&](Range lanes, Index keys) {
    multiply({.left = {.data = weights + done * tile_lanes + lanes.begin, .row_stride = tile_lanes},
              .right = {rows[lanes.begin], rows.stride, matrix_.tile_columns},
              .out = {by_key[done], by_key.stride},
              .rows = keys - done,
              .columns = problem_.head_size,
              .depth = tile_.pairs.size() - lanes.begin,
              .accumulate = true});
    done = keys;
  });
}

ScoreBlock TileMath::score_block(float* scores) const {
  const Range seen_by_all = overlap(keys_, keys_seen_by_all_);
  return {.scores = scores,
          .first_key = keys_.begin,
          .keys = needed_keys_,
          .lanes = padded_lanes_,
          .masks = masks_,
          .seen_by_all = {seen_by_all.begin - keys_.begin, seen_by_all.end - keys_.begin},
          .dropout = DropoutRule(problem_.dropout_rate)};
}

}  // namespace keel::cpu
