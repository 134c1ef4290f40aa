#include "kernels/cpu/attention/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cpu/attention/attention_tile.h"
#include "kernels/cpu/tasks.h"
#include "kernels/cpu/workspace.h"

namespace keel::cpu {
namespace {

/// A tile on its way through the keys.
class ForwardTile {
 public:
  static Index scratch_size(const AttentionProblem& problem) { return 2 * TileMath::heads_size(problem); }

  /// `spare` has room for a tile's heads.
  ForwardTile(const AttentionProblem& problem, const QueryTile& tile, Carver& memory, float* spare)
      : problem_(problem),
        tile_(tile),
        math_(problem, tile),
        query_(memory.take(TileMath::heads_size(problem))),
        running_{.weighted = memory.take(TileMath::heads_size(problem)), .head_size = problem.head_size} {
    // Finite, so that a lane that sees no key of a block subtracts no infinity from another.
    running_.maximum.fill(std::numeric_limits<float>::lowest());
    std::fill_n(running_.weighted, problem.head_size * tile_lanes, 0.0F);
    math_.gather(problem.query, problem.scale, math_.as_rows(spare), query_);
    math_.prefetch(problem.out);
  }

  void meet(KeyBlock& block, Range block_range, float* scores) {
    const Range keys = math_.meet(block, block_range);
    if (keys.empty()) return;
    math_.match(block.keys_from(keys.begin), query_, scores);
    softmax_ops().absorb(math_.score_block(scores), running_);
    math_.sum_over_keys(block.values_from(keys.begin), scores, running_.weighted);
  }

  void finish(float* spare) const {
    const Index size = problem_.head_size;
    const Rows rows = math_.as_rows(spare);
    math_.columns_to_rows(running_.weighted, rows);
    const RowOps& ops = row_ops();
    for (Index lane = 0; lane < tile_.pairs.size(); ++lane) {
      if (!tile_.keys.empty()) ops.scale(rows[lane], 1 / running_.sum[lane], rows[lane], size);
      ops.narrow(rows[lane], problem_.out + math_.pair_index(lane) * size, size);
      problem_.log_sum[math_.pair_index(lane)] = running_.maximum[lane] + std::log(running_.sum[lane]);
    }
  }

 private:
  const AttentionProblem& problem_;
  const QueryTile& tile_;
  TileMath math_;
  float* query_;
  RunningSoftmax running_;
};

Index scratch_size(const AttentionProblem& problem) {
  return TileMath::scores_size + TileMath::heads_size(problem) + 2 * KeyBlock::size(problem) +
         bundle_tiles * ForwardTile::scratch_size(problem);
}

void attend_bundle(const AttentionProblem& problem, const Bundle& bundle, Carver memory) {
  float* scores = memory.take(TileMath::scores_size);
  float* spare = memory.take(TileMath::heads_size(problem));
  float* keys_and_values = memory.take(2 * KeyBlock::size(problem));
  std::vector<ForwardTile> tiles;
  tiles.reserve(bundle.count);
  for (const QueryTile& tile : bundle.tiles()) tiles.emplace_back(problem, tile, memory, spare);

  // Blocks are counted from the segment's start, so that a tile's sums do not depend on its bundle.
  const auto block_at = [&](Index first) { return overlap({first, first + block_keys}, bundle.keys()); };
  for (Index first = bundle.keys().begin / block_keys * block_keys; first < bundle.keys().end; first += block_keys) {
    KeyBlock block(problem, bundle.slots[0], block_at(first), block_at(first + block_keys), keys_and_values);
    for (ForwardTile& tile : tiles) tile.meet(block, block_at(first), scores);
  }
  for (const ForwardTile& tile : tiles) tile.finish(spare);
}

}  // namespace

void attend(const AttentionProblem& problem, Crew crew) {
  const Workspace workspace(crew, crew.threads, scratch_size(problem));
  if (crew.rehearses) return;
  const Index tiles = tiles_in_bundle(problem, crew.threads);
  std::vector<Bundle> bundles;
  for (const AttentionSegment& segment : problem.segments) {
    for (Index kv_head = 0; kv_head < problem.kv_heads; ++kv_head)
      list_bundles(problem, segment, kv_head, tiles, bundles);
  }
  run_tasks(std::ssize(bundles), crew,
            [&](Index task, int worker) { attend_bundle(problem, bundles[task], Carver(workspace.part(worker))); });
}

}  // namespace keel::cpu
