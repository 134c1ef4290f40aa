#include <omp.h>

#include <algorithm>
#include <functional>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/attention_tile.h"
#include "kernels/cpu/workspace.h"

// Every meeting of a query tile and a key block adds to the gradients of both. To do that without locks, copies
// or recomputation, the tiles and the blocks are each dealt into n classes, and the n x n pairs of classes become
// tasks. Tasks that share a class run in the order of their creation, so the sums have a fixed order.
namespace keel::cpu {
namespace {

/// The tiles of one key/value head over segments whose keys overlap. No two clusters add to the same gradient.
struct Cluster {
  Range keys;
  std::vector<QueryTile> tiles;
  Index cost = 0;
  Index classes = 1;
  std::vector<char> tile_tokens;  ///< One address a class, for tasks to depend on.
  std::vector<char> key_tokens;
};

std::vector<Cluster> find_clusters(const AttentionProblem& problem) {
  std::vector<const AttentionSegment*> segments;
  segments.reserve(problem.segments.size());
  for (const AttentionSegment& segment : problem.segments) segments.push_back(&segment);
  std::ranges::stable_sort(segments, {}, &AttentionSegment::first_key);

  std::vector<Cluster> clusters;
  for (Index kv_head = 0; kv_head < problem.kv_heads; ++kv_head) {
    for (const AttentionSegment* segment : segments) {
      if (segment == segments.front() || segment->first_key >= clusters.back().keys.end) {
        clusters.push_back({.keys = {segment->first_key, segment->first_key}});
      }
      Cluster& cluster = clusters.back();
      cluster.keys.end = std::max(cluster.keys.end, segment->first_key + segment->keys);
      list_tiles(problem, *segment, kv_head, cluster.tiles);
    }
  }
  return clusters;
}

/// Each class loads the tiles again, so a cluster gets only as many as it needs to finish in half of the time.
void deal_classes(std::vector<Cluster>& clusters, int threads) {
  Index total = 1;
  for (Cluster& cluster : clusters) {
    for (const QueryTile& tile : cluster.tiles) cluster.cost += tile.keys.size();
    total += cluster.cost;
  }
  for (Cluster& cluster : clusters) {
    const Index most =
        std::min({Index{threads}, divide_up(cluster.keys.size(), block_keys), std::ssize(cluster.tiles)});
    cluster.classes = std::max<Index>(1, std::min(most, divide_up(2 * cluster.cost * threads, total)));
    cluster.tile_tokens.resize(cluster.classes);
    cluster.key_tokens.resize(cluster.classes);
  }
  std::ranges::stable_sort(clusters, std::greater(), &Cluster::cost);
}

class Backward {
 public:
  Backward(const AttentionProblem& problem, Array out_gradient, const AttentionGradients& gradients, Crew crew)
      : problem_(problem),
        out_gradient_(out_gradient),
        gradients_(gradients),
        workspace_(crew, crew.threads,
                   5 * TileMath::heads_size(problem) + 2 * TileMath::keys_size(problem) + 2 * TileMath::scores_size) {}

  void run(const Cluster& cluster, Index tile_class, Index key_class, int worker) const {
    const Index period = cluster.classes * block_keys;
    for (Index index = tile_class; index < std::ssize(cluster.tiles); index += cluster.classes) {
      const QueryTile& tile = cluster.tiles[index];
      // The class's first block that reaches the tile's keys, counted from the segment's first key.
      Index first = cluster.keys.begin + key_class * block_keys - tile.segment->first_key;
      first += divide_up(std::max<Index>(0, tile.keys.begin + 1 - block_keys - first), period) * period;
      if (!overlap({first, first + block_keys}, tile.keys).empty())
        run_tile(tile, first, period, Carver(workspace_.part(worker)));
    }
  }

 private:
  void run_tile(const QueryTile& tile, Index first_key, Index period, Carver memory) const {
    const TileMath math(problem_, tile);
    const RowOps& ops = row_ops();
    const Index size = problem_.head_size;
    const Index heads_size = TileMath::heads_size(problem_);
    const Rows query_rows = math.as_rows(memory.take(heads_size));
    const Rows upstream_rows = math.as_rows(memory.take(heads_size));
    float* query = memory.take(heads_size);
    float* upstream = memory.take(heads_size);
    float* query_gradient = memory.take(heads_size);
    float* widened_keys = memory.take(TileMath::keys_size(problem_));
    float* widened_values = memory.take(TileMath::keys_size(problem_));
    float* weights = memory.take(TileMath::scores_size);
    float* score_gradient = memory.take(TileMath::scores_size);

    math.gather(problem_.query, problem_.scale, query_rows, query);
    math.gather(out_gradient_, 1, upstream_rows, upstream);
    PerLane<float> log_sum{};
    PerLane<float> expected{};
    for (Index lane = 0; lane < tile.pairs.size(); ++lane) {
      log_sum[lane] = problem_.log_sum[math.pair_index(lane)];
      ops.widen(problem_.out + math.pair_index(lane) * size, widened_values, size);
      expected[lane] = ops.dot(widened_values, upstream_rows[lane], size);
    }
    std::fill_n(query_gradient, size * tile_lanes, 0.0F);

    for (Index first = first_key; first < tile.keys.end; first += period) {
      const Range keys = overlap({first, first + block_keys}, tile.keys);
      const Index offset = math.key_offset(keys.begin);
      const Rows key = math.read_keys(problem_.key, keys, widened_keys);
      math.match(key, keys.size(), query, weights);
      math.match(math.read_keys(problem_.value, keys, widened_values), keys.size(), upstream, score_gradient);
      softmax_ops().differentiate(math.score_block(weights, keys), log_sum, expected, score_gradient);
      math.sum_over_lanes(weights, keys.size(), upstream_rows, {gradients_.value + offset, problem_.key_stride()});
      math.sum_over_lanes(score_gradient, keys.size(), query_rows, {gradients_.key + offset, problem_.key_stride()});
      math.sum_over_keys(key, keys.size(), score_gradient, query_gradient);
    }

    ops.scale(query_gradient, problem_.scale, query_gradient, size * tile_lanes);
    math.columns_to_rows(query_gradient, query_rows);
    for (Index lane = 0; lane < tile.pairs.size(); ++lane) {
      float* sums = gradients_.query + math.pair_index(lane) * size;
      ops.add(sums, query_rows[lane], sums, size);
    }
  }

  const AttentionProblem& problem_;
  Array out_gradient_;
  AttentionGradients gradients_;
  Workspace workspace_;
};

}  // namespace

void attend_backward(const AttentionProblem& problem, Array out_gradient, const AttentionGradients& gradients,
                     Crew crew) {
  const Backward backward(problem, out_gradient, gradients, crew);
  if (crew.rehearses) return;
  const int threads = crew.threads;
  std::vector<Cluster> clusters = find_clusters(problem);
  deal_classes(clusters, threads);
#pragma omp parallel num_threads(threads)
#pragma omp single
  for (Index round = 0; round < threads; ++round) {
    for (const Cluster& each : clusters) {
      const Cluster* cluster = &each;
      if (round >= cluster->classes) continue;
      for (Index tile_class = 0; tile_class < cluster->classes; ++tile_class) {
        const Index key_class = (tile_class + round) % cluster->classes;
        [[maybe_unused]] const char* tiles = &cluster->tile_tokens[tile_class];
        [[maybe_unused]] const char* keys = &cluster->key_tokens[key_class];
#pragma omp task depend(inout : tiles[0], keys[0])
        backward.run(*cluster, tile_class, key_class, omp_get_thread_num());
      }
    }
  }
}

}  // namespace keel::cpu
