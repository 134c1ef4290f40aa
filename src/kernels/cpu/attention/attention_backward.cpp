#include <omp.h>

#include <algorithm>
#include <functional>

#include "kernels/cpu/attention/attention.h"
#include "kernels/cpu/attention/attention_tile.h"
#include "kernels/cpu/gemm/stage.h"
#include "kernels/cpu/workspace.h"

// Every meeting of a query tile and a key block adds to the gradients of both. To do that without locks, copies
// or recomputation, the bundles and the blocks are each dealt into n classes, and the n x n pairs of classes become
// tasks. Tasks that share a class run in the order of their creation, so the sums have a fixed order.
namespace keel::cpu {
namespace {

/// The tiles of one key/value head over segments whose keys overlap. No two clusters add to the same gradient.
struct Cluster {
  Range keys;
  std::vector<Bundle> bundles;
  Index cost = 0;
  Index classes = 1;
  std::vector<char> tile_tokens;  ///< One address a class, for tasks to depend on.
  std::vector<char> key_tokens;
};

std::vector<Cluster> find_clusters(const AttentionProblem& problem, Index tiles_in_bundle) {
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
      list_bundles(problem, *segment, kv_head, tiles_in_bundle, cluster.bundles);
    }
  }
  return clusters;
}

/// Each class loads the tiles again, so a cluster gets only as many as it needs to finish in half of the time.
void deal_classes(std::vector<Cluster>& clusters, int threads) {
  Index total = 1;
  for (Cluster& cluster : clusters) {
    for (const Bundle& bundle : cluster.bundles) cluster.cost += bundle.count * bundle.keys().size();
    total += cluster.cost;
  }
  for (Cluster& cluster : clusters) {
    const Index most =
        std::min({Index{threads}, divide_up(cluster.keys.size(), block_keys), std::ssize(cluster.bundles)});
    cluster.classes = std::max<Index>(1, std::min(most, divide_up(2 * cluster.cost * threads, total)));
    cluster.tile_tokens.resize(cluster.classes);
    cluster.key_tokens.resize(cluster.classes);
  }
  std::ranges::stable_sort(clusters, std::greater(), &Cluster::cost);
}

/// What the tiles of a bundle use in turn.
struct SharedScratch {
  static Index size(const AttentionProblem& problem) {
    const TileProducts& products = *problem.products;
    return 2 * TileMath::scores_size + TileMath::heads_size(problem) + 3 * products.floats_for(block_keys) +
           2 * block_keys * products.row_size() + products.scratch_size();
  }

  SharedScratch(const AttentionProblem& problem, Carver& memory)
      : weights(memory.take(TileMath::scores_size)),
        score_gradient(memory.take(TileMath::scores_size)),
        rows(memory.take(TileMath::heads_size(problem))),
        keys{memory.take(problem.products->floats_for(block_keys)),
             memory.take(problem.products->floats_for(block_keys))},
        values{.along = memory.take(problem.products->floats_for(block_keys))},
        key_gradient{memory.take(block_keys * problem.products->row_size()), problem.products->row_size()},
        value_gradient{memory.take(block_keys * key_gradient.stride), key_gradient.stride},
        for_products(memory.take(problem.products->scratch_size())) {}

  float* weights;
  float* score_gradient;
  float* rows;
  Heads keys;
  Heads values;
  Rows key_gradient;
  Rows value_gradient;
  float* for_products;
};

/// A tile on its way through the keys.
class BackwardTile {
 public:
  static Index scratch_size(const AttentionProblem& problem) {
    return 4 * problem.products->floats_for(tile_lanes) + TileMath::heads_size(problem);
  }

  BackwardTile(const AttentionProblem& problem, Array out_gradient, const QueryTile& tile, Carver& memory,
               const SharedScratch& shared)
      : problem_(problem),
        lanes_(tile.pairs.size()),
        math_(problem, tile),
        query_(take_heads(memory)),
        upstream_(take_heads(memory)),
        query_gradient_(memory.take(TileMath::heads_size(problem))) {
    const RowOps& ops = row_ops();
    const Index size = problem.head_size;
    const Rows rows = math_.as_rows(shared.rows);
    math_.prefetch(problem.out);
    math_.gather(problem.query, rows, query_);
    math_.gather(out_gradient, rows, upstream_);
    for (Index lane = 0; lane < lanes_; ++lane) {
      log_sum_[lane] = problem.log_sum[math_.pair_index(lane)];
      const Rows out = as_fp32_rows(problem.out + math_.pair_index(lane) * size, 0, 1, size, query_gradient_);
      expected_[lane] = ops.dot(out.data, rows[lane], size);
    }
    std::fill_n(query_gradient_, TileMath::heads_size(problem), 0.0F);
  }

  void meet(KeyBlock& block, const SharedScratch& shared) {
    const std::optional<Meeting> meeting = math_.meet(block, shared.for_products);
    if (!meeting) return;
    const TileProducts& products = *problem_.products;
    const auto met = [&](Rows by_key) { return Rows{by_key[meeting->first_key], by_key.stride}; };
    products.match(*meeting, block.keys, query_, shared.weights);
    products.match(*meeting, block.values, upstream_, shared.score_gradient);
    softmax_ops().differentiate(math_.score_block(block, *meeting, shared.weights), log_sum_, expected_,
                                shared.score_gradient);
    products.sum_over_lanes(*meeting, shared.weights, upstream_, met(shared.value_gradient));
    products.sum_over_lanes(*meeting, shared.score_gradient, query_, met(shared.key_gradient));
    products.sum_over_keys(*meeting, block.keys, shared.score_gradient, query_gradient_);
  }

  void add_to(const StridedArray& query_gradients, const SharedScratch& shared) const {
    const RowOps& ops = row_ops();
    const Index size = problem_.head_size;
    const Rows rows = math_.as_rows(shared.rows);
    math_.prefetch(query_gradients);
    math_.columns_to_rows(query_gradient_, rows);
    for (Index lane = 0; lane < lanes_; ++lane) {
      float* sums = query_gradients.at(math_.pair_index(lane) * size).floats();
      ops.add(sums, rows[lane], sums, size);
    }
  }

 private:
  Heads take_heads(Carver& memory) const {
    const Index floats = problem_.products->floats_for(tile_lanes);
    return {memory.take(floats), memory.take(floats)};
  }

  const AttentionProblem& problem_;
  Index lanes_;
  TileMath math_;
  Heads query_;
  Heads upstream_;
  float* query_gradient_;
  PerLane<float> log_sum_{};
  PerLane<float> expected_{};
};

class Backward {
 public:
  Backward(const AttentionProblem& problem, Array out_gradient, const AttentionGradients& gradients, Crew crew)
      : problem_(problem),
        out_gradient_(out_gradient),
        gradients_(gradients),
        workspace_(crew, crew.threads,
                   SharedScratch::size(problem) + bundle_tiles * BackwardTile::scratch_size(problem)) {}

  void run(const Cluster& cluster, Index tile_class, Index key_class, int worker) const {
    const Index period = cluster.classes * block_keys;
    for (Index index = tile_class; index < std::ssize(cluster.bundles); index += cluster.classes) {
      const Bundle& bundle = cluster.bundles[index];
      // The class's first block that reaches the bundle's keys, counted from the segment's first key.
      Index first = cluster.keys.begin + key_class * block_keys - bundle.slots[0].segment->first_key;
      first += divide_up(std::max<Index>(0, bundle.keys().begin + 1 - block_keys - first), period) * period;
      if (!overlap({first, first + block_keys}, bundle.keys()).empty())
        run_bundle(bundle, first, period, Carver(workspace_.part(worker)));
    }
  }

 private:
  void run_bundle(const Bundle& bundle, Index first_key, Index period, Carver memory) const {
    const amx::TileScope scope(problem_.units.tiles);
    const SharedScratch shared(problem_, memory);
    std::vector<BackwardTile> tiles;
    tiles.reserve(bundle.count);
    for (const QueryTile& tile : bundle.tiles()) tiles.emplace_back(problem_, out_gradient_, tile, memory, shared);

    const auto block_at = [&](Index first) { return overlap({first, first + block_keys}, bundle.keys()); };
    for (Index first = first_key; first < bundle.keys().end; first += period) {
      const Range keys = block_at(first);
      KeyBlock block(problem_, bundle.slots[0], keys, block_at(first + period), shared.keys, shared.values);
      const Index padded_keys = round_up(keys.size(), problem_.products->key_step());
      for (const Rows sums : {shared.key_gradient, shared.value_gradient}) std::fill(sums[0], sums[padded_keys], 0.0F);
      for (BackwardTile& tile : tiles) tile.meet(block, shared);
      add_block(shared.key_gradient, keys.size(), gradients_.key, block.offset);
      add_block(shared.value_gradient, keys.size(), gradients_.value, block.offset);
    }
    for (const BackwardTile& tile : tiles) tile.add_to(gradients_.query, shared);
  }

  void add_block(Rows block, Index keys, const StridedArray& gradients, Index offset) const {
    const RowOps& ops = row_ops();
    const Index size = problem_.head_size;
    const Rows sums{gradients.at(offset).floats(), problem_.key_width() + gradients.gap};
    Lookahead({sums.data}, sums.stride, keys, size).fetch_all();
    for (Index key = 0; key < keys; ++key) ops.add(sums[key], block[key], sums[key], size);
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
  std::vector<Cluster> clusters = find_clusters(problem, tiles_in_bundle(problem, threads));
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
