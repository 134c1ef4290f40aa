#include "kernels/cpu/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cpu/attention_tile.h"
#include "kernels/cpu/tasks.h"
#include "kernels/cpu/workspace.h"

namespace keel::cpu {
namespace {

Index scratch_size(const AttentionProblem& problem) {
  return 3 * TileMath::heads_size(problem) + TileMath::keys_size(problem) + TileMath::scores_size;
}

void attend_tile(const AttentionProblem& problem, const QueryTile& tile, Carver memory) {
  const TileMath math(problem, tile);
  const Index size = problem.head_size;
  const Rows rows = math.as_rows(memory.take(TileMath::heads_size(problem)));
  float* query = memory.take(TileMath::heads_size(problem));
  float* widened = memory.take(TileMath::keys_size(problem));
  float* scores = memory.take(TileMath::scores_size);
  RunningSoftmax running{.weighted = memory.take(TileMath::heads_size(problem)), .head_size = size};
  // Finite, so that a lane that sees no key of a block subtracts no infinity from another.
  running.maximum.fill(std::numeric_limits<float>::lowest());
  std::fill_n(running.weighted, size * tile_lanes, 0.0F);

  math.gather(problem.query, problem.scale, rows, query);
  for (Index first = tile.keys.begin; first < tile.keys.end; first += block_keys) {
    const Range keys{first, std::min(tile.keys.end, first + block_keys)};
    math.match(math.read_keys(problem.key, keys, widened), keys.size(), query, scores);
    softmax_ops().absorb(math.score_block(scores, keys), running);
    math.sum_over_keys(math.read_keys(problem.value, keys, widened), keys.size(), scores, running.weighted);
  }

  math.columns_to_rows(running.weighted, rows);
  const RowOps& ops = row_ops();
  for (Index lane = 0; lane < tile.pairs.size(); ++lane) {
    if (!tile.keys.empty()) ops.scale(rows[lane], 1 / running.sum[lane], rows[lane], size);
    ops.narrow(rows[lane], problem.out + math.pair_index(lane) * size, size);
    problem.log_sum[math.pair_index(lane)] = running.maximum[lane] + std::log(running.sum[lane]);
  }
}

}  // namespace

void attend(const AttentionProblem& problem, Crew crew) {
  const Workspace workspace(crew, crew.threads, scratch_size(problem));
  if (crew.rehearses) return;
  std::vector<QueryTile> tiles;
  for (const AttentionSegment& segment : problem.segments) {
    for (Index kv_head = 0; kv_head < problem.kv_heads; ++kv_head) list_tiles(problem, segment, kv_head, tiles);
  }
  run_tasks(std::ssize(tiles), crew,
            [&](Index task, int worker) { attend_tile(problem, tiles[task], Carver(workspace.part(worker))); });
}

}  // namespace keel::cpu
