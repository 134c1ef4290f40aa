#include "kernels/cpu/attention/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cpu/attention/attention_tile.h"
#include "kernels/cpu/tasks.h"
#include "kernels/cpu/workspace.h"

namespace keel::cpu {
namespace {

/// What the tiles of a bundle use in turn.
struct SharedScratch {
  static Index size(const AttentionProblem& problem) {
    return TileMath::scores_size + TileMath::heads_size(problem) + 2 * problem.products->floats_for(block_keys) +
           problem.products->scratch_size();
  }

  SharedScratch(const AttentionProblem& problem, Carver& memory)
      : scores(memory.take(TileMath::scores_size)),
        rows(memory.take(TileMath::heads_size(problem))),
        keys{.along = memory.take(problem.products->floats_for(block_keys))},
        values{.across = memory.take(problem.products->floats_for(block_keys))},
        for_products(memory.take(problem.products->scratch_size())) {}

  float* scores;
  float* rows;
  Heads keys;
  Heads values;
  float* for_products;
};

/// A tile on its way through the keys.
class ForwardTile {
 public:
  static Index scratch_size(const AttentionProblem& problem) {
    return problem.products->floats_for(tile_lanes) + TileMath::heads_size(problem);
  }

  ForwardTile(const AttentionProblem& problem, const QueryTile& tile, Carver& memory, const SharedScratch& shared)
      : problem_(problem),
        tile_(tile),
        math_(problem, tile),
        query_{.along = memory.take(problem.products->floats_for(tile_lanes))},
        running_{.weighted = memory.take(TileMath::heads_size(problem)), .head_size = problem.head_size} {
    // Finite, so that a lane that sees no key of a block subtracts no infinity from another.
    running_.maximum.fill(std::numeric_limits<float>::lowest());
    std::fill_n(running_.weighted, TileMath::heads_size(problem), 0.0F);
    math_.gather(problem.query, math_.as_rows(shared.rows), query_);
    math_.prefetch(problem.out);
  }

  void meet(KeyBlock& block, const SharedScratch& shared) {
    const std::optional<Meeting> meeting = math_.meet(block, shared.for_products);
    if (!meeting) return;
    problem_.products->match(*meeting, block.keys, query_, shared.scores);
    softmax_ops().absorb(math_.score_block(block, *meeting, shared.scores), running_);
    problem_.products->sum_over_keys(*meeting, block.values, shared.scores, running_.weighted);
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
  Heads query_;
  RunningSoftmax running_;
};

void attend_bundle(const AttentionProblem& problem, const Bundle& bundle, Carver memory) {
  const amx::TileScope scope(problem.units.tiles);
  const SharedScratch shared(problem, memory);
  std::vector<ForwardTile> tiles;
  tiles.reserve(bundle.count);
  for (const QueryTile& tile : bundle.tiles()) tiles.emplace_back(problem, tile, memory, shared);

  // Blocks are counted from the segment's start, so that a tile's sums do not depend on its bundle.
  const auto block_at = [&](Index first) { return overlap({first, first + block_keys}, {0, bundle.keys().end}); };
  for (Index first = bundle.keys().begin / block_keys * block_keys; first < bundle.keys().end; first += block_keys) {
    KeyBlock block(problem, bundle.slots[0], block_at(first), block_at(first + block_keys), shared.keys, shared.values);
    for (ForwardTile& tile : tiles) tile.meet(block, shared);
  }
  for (const ForwardTile& tile : tiles) tile.finish(shared.rows);
}

}  // namespace

void attend(const AttentionProblem& problem, Crew crew) {
  const Workspace workspace(crew, crew.threads,
                            SharedScratch::size(problem) + bundle_tiles * ForwardTile::scratch_size(problem));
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
