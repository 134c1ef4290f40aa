#pragma once

#include <algorithm>
#include <cfloat>
#include <variant>

#include "kernels/cuda/device/tiles.h"
#include "kernels/dropout_mask.h"

// Flash attention with keel's dropout mask, which follows a token and not its place in the batch. A block keeps 64 rows
// of one head and sweeps over the rows that they meet. The gradients of the queries and of the keys each have their own
// kernel: that takes seven products instead of five, but no atomics, so equal inputs give equal bits.
namespace keel::cuda {

constexpr int widest_own_head = 128;

struct Span {
  int begin;
  int end;

  KEEL_DEVICE bool holds(int i) const { return i >= begin && i < end; }
};

/// An AttentionSegment.
struct Sequence {
  int first_query;
  int queries;
  int first_key;
  int keys;
};

struct QueryTile {
  int sequence;
  int first;  ///< Within it.
};

/// Its keys end where the next tile's begin. No sequence's keys begin inside it.
struct KeyTile {
  int first;
  Span sequences;  ///< All that have any of its keys are among these, which begin no later than it does.
};

/// [rows, heads, head_size], with strided rows.
struct Heads {
  Bits16* data;
  Index stride;
};

/// What the keys' kernel needs to know of a query in one head.
struct alignas(widest_load_bytes) QueryNote {
  float log_sum;
  float expected;  ///< The mean of the probabilities' gradients, weighted by the probabilities.
  std::uint32_t seed;
};

struct AttentionProblem {
  Heads query;
  Heads key;
  Heads value;
  Heads out;
  float* log_sums;  ///< [queries, heads]
  const std::int64_t* row_keys;
  const Sequence* sequences;
  const QueryTile* query_tiles;
  const KeyTile* key_tiles;
  int heads;
  int group;  ///< Query heads for each head of the keys.
  int head_size;
  int window;  ///< 0 for none.
  bool causal;
  float scale;
  std::uint32_t first_site;  ///< Of head 0, before head_site().
  std::uint32_t threshold;
  float gain;

  KEEL_DEVICE GlobalRows rows(const Heads& x, int head, Index first, int count) const {
    return {x.data + first * x.stride + Index{head} * head_size, x.stride, count, head_size};
  }

  KEEL_DEVICE Span keys_seen_by(const Sequence& sequence, int query_index) const {
    if (!causal) return {0, sequence.keys};
    const int end = query_index + 1 + (sequence.keys - sequence.queries);
    return {window > 0 && end > window ? end - window : 0, end};
  }

  KEEL_DEVICE Span queries_that_see(const Sequence& sequence, int key_index) const {
    if (key_index >= sequence.keys) return {0, 0};
    if (!causal) return {0, sequence.queries};
    const int first = key_index - (sequence.keys - sequence.queries);
    return {first > 0 ? first : 0, window > 0 && window < sequence.queries - first ? first + window : sequence.queries};
  }

  KEEL_DEVICE float dropout_factor(std::uint32_t seed, int key_index) const {
    return dropout_mask::keeps(seed, key_index, threshold) ? gain : 0;
  }

  /// Turns a score into its weight in the result, and that weight's gradient into the scaled score's.
  KEEL_DEVICE void go_back(const QueryNote& note, int key_index, bool is_seen, float& score, float& gradient) const {
    const float probability = quick_exp(score * scale - note.log_sum);
    const float factor = dropout_factor(note.seed, key_index);
    score = is_seen ? probability * factor : 0;
    gradient = is_seen ? probability * (gradient * factor - note.expected) : 0;
  }
};

/// `Kept` matrices of the block's own rows, and two stages of the two that it sweeps over.
template <int Width, int Kept>
struct AttentionMemory {
  /// Wider heads take more registers, and the whole must fit the 99 KiB of a consumer card.
  static constexpr int step = 4096 / Width;

  SharedRows<block_rows, Width> own[Kept];
  SharedRows<step, Width> swept[2][2];
  QueryNote notes[2][step];
};

/// The queries of a block.
class QueryBlock {
 public:
  KEEL_DEVICE QueryBlock(const AttentionProblem& problem, Index block)
      : problem_(problem),
        head_(static_cast<int>(block % problem.heads)),
        tile_(problem.query_tiles[block / problem.heads]),
        sequence_(problem.sequences[tile_.sequence]),
        count_(std::min(sequence_.queries - tile_.first, int{block_rows})) {}

  KEEL_DEVICE int head() const { return head_; }
  KEEL_DEVICE GlobalRows rows(const Heads& x) const { return problem_.rows(x, head_, query_at(0), count_); }
  /// The last row stands in for those past it, here and below.
  KEEL_DEVICE Index query_at(int row) const { return Index{sequence_.first_query} + within(row); }
  KEEL_DEVICE Span keys_seen_by(int row) const { return problem_.keys_seen_by(sequence_, within(row)); }
  KEEL_DEVICE float& log_sum(int row) const { return problem_.log_sums[query_at(row) * problem_.heads + head_]; }
  KEEL_DEVICE std::uint32_t seed(int row) const {
    return dropout_mask::row_seed(static_cast<std::uint32_t>(problem_.row_keys[query_at(row)]),
                                  dropout_mask::head_site(problem_.first_site, head_));
  }
  /// Whether this thread stores what the four threads of that row have in common.
  KEEL_DEVICE bool speaks_for(int thread, int row) const { return thread % 4 == 0 && row < count_; }

  /// Calls work(keys, values, the first one's index) for all that any of the queries sees.
  template <typename Block, typename Memory>
  KEEL_DEVICE void sweep_keys(Block& block, Memory& memory, const auto& work) const {
    const int end = keys_seen_by(block_rows).end;
    const auto fetch = [&](int stage, int first) {
      const int kv_head = head_ / problem_.group;
      const Index at = Index{sequence_.first_key} + first;
      fetch_rows(block, memory.swept[stage][0], problem_.rows(problem_.key, kv_head, at, end - first));
      fetch_rows(block, memory.swept[stage][1], problem_.rows(problem_.value, kv_head, at, end - first));
    };
    sweep<Memory::step>(block, keys_seen_by(0).begin, end, fetch,
                        [&](int stage, int first) { work(memory.swept[stage][0], memory.swept[stage][1], first); });
  }

 private:
  KEEL_DEVICE int within(int row) const { return tile_.first + (row < count_ ? row : count_ - 1); }

  const AttentionProblem& problem_;
  int head_;
  QueryTile tile_;
  Sequence sequence_;
  int count_;
};

/// A block for each tile of queries and each head.
struct AttendKernel {
  template <int Width>
  using Memory = AttentionMemory<Width, 1>;
  AttentionProblem problem;

  template <int Width, typename Block>
  KEEL_DEVICE void run(Block& block) const {
    auto& memory = block.template shared<Memory<Width>>();
    const QueryBlock queries(problem, block.index());
    fetch_rows(block, memory.own[0], queries.rows(problem.query));
    Own<Block, std::array<std::uint32_t, 2>> seeds;
    Own<Block, Floats<2>> peaks;  // They start finite, so that a hidden score weighs 0 and not NaN.
    Own<Block, Floats<2>> totals{};
    block.each([&](int thread) {
      seeds[thread] = {queries.seed(row_of(thread, 0)), queries.seed(row_of(thread, 1))};
      peaks[thread] = {-FLT_MAX, -FLT_MAX};
    });

    Tile<Block, Width> sums{};
    queries.sweep_keys(block, memory, [&](const auto& keys, const auto& values, int first) {
      auto scores = dot_products(block, memory.own[0], keys);
      auto raised = peaks;
      block.each([&](int thread) {
        const std::array seen{queries.keys_seen_by(row_of(thread, 0)), queries.keys_seen_by(row_of(thread, 1))};
        scores.for_values(thread, [&](int which, int column, float& score) {
          score = seen[which].holds(first + column) ? score * problem.scale : -INFINITY;
          raised[thread][which] = ::fmaxf(raised[thread][which], score);
        });
      });
      combine_in_rows(block, raised, [](float a, float b) { return ::fmaxf(a, b); });
      block.each([&](int thread) {
        Floats<2> shrink;
        for_lanes<2>([&](int which) {
          shrink[which] = quick_exp(peaks[thread][which] - raised[thread][which]);
          totals[thread][which] *= shrink[which];
        });
        peaks[thread] = raised[thread];
        sums.for_values(thread, [&](int which, int /*column*/, float& sum) { sum *= shrink[which]; });
        scores.for_values(thread, [&](int which, int column, float& score) {
          const float weight = quick_exp(score - peaks[thread][which]);
          totals[thread][which] += weight;
          score = weight * problem.dropout_factor(seeds[thread][which], first + column);
        });
      });
      add_weighted_rows(block, sums, scores, values);
    });

    combine_in_rows(block, totals, Plus{});
    store_rows(block, sums, queries.rows(problem.out),
               [&](int thread, int which) { return 1 / totals[thread][which]; });
    block.each([&](int thread) {
      for_lanes<2>([&](int which) {
        const int row = row_of(thread, which);
        if (queries.speaks_for(thread, row))
          queries.log_sum(row) = peaks[thread][which] + ::logf(totals[thread][which]);
      });
    });
  }
};

/// Likewise. It also writes the notes.
struct QueryGradientKernel {
  template <int Width>
  using Memory = AttentionMemory<Width, 2>;
  AttentionProblem problem;
  Heads out_gradient;
  Heads query_gradient;
  QueryNote* notes;  ///< [queries, heads]

  template <int Width, typename Block>
  KEEL_DEVICE auto write_notes(Block& block, const QueryBlock& queries) const {
    Own<Block, Floats<2>> expected{};
    block.each([&](int thread) {
      for_lanes<2>([&](int which) {
        const Index query = queries.query_at(row_of(thread, which));
        Tile<Block, Width>::for_pairs(thread, [&](int /*part*/, int column) {
          if (column >= problem.head_size) return;
          const auto pair_of = [&](const Heads& x) {
            const Bits16* const row = problem.rows(x, queries.head(), query, 1).data;
            const auto stored = *reinterpret_cast<const Pack<Bits16, 2>*>(row + column);
            return Block::widen(stored.values[0] | std::uint32_t{stored.values[1]} << 16);
          };
          const Floats<2> out = pair_of(problem.out);
          const Floats<2> upstream = pair_of(out_gradient);
          expected[thread][which] += out[0] * upstream[0] + out[1] * upstream[1];
        });
      });
    });
    combine_in_rows(block, expected, Plus{});
    Own<Block, std::array<QueryNote, 2>> own;
    block.each([&](int thread) {
      for_lanes<2>([&](int which) {
        const int row = row_of(thread, which);
        own[thread][which] = {queries.log_sum(row), expected[thread][which], queries.seed(row)};
        if (queries.speaks_for(thread, row))
          notes[queries.query_at(row) * problem.heads + queries.head()] = own[thread][which];
      });
    });
    return own;
  }

  template <int Width, typename Block>
  KEEL_DEVICE void run(Block& block) const {
    auto& memory = block.template shared<Memory<Width>>();
    const QueryBlock queries(problem, block.index());
    fetch_rows(block, memory.own[0], queries.rows(problem.query));
    fetch_rows(block, memory.own[1], queries.rows(out_gradient));
    const auto own_notes = write_notes<Width>(block, queries);

    Tile<Block, Width> sums{};
    queries.sweep_keys(block, memory, [&](const auto& keys, const auto& values, int first) {
      auto scores = dot_products(block, memory.own[0], keys);
      auto gradients = dot_products(block, memory.own[1], values);
      block.each([&](int thread) {
        const std::array seen{queries.keys_seen_by(row_of(thread, 0)), queries.keys_seen_by(row_of(thread, 1))};
        const auto go_back = [&](int which, int column, float& score, float& gradient) {
          problem.go_back(own_notes[thread][which], first + column, seen[which].holds(first + column), score, gradient);
        };
        scores.for_values(thread, go_back, gradients);
      });
      add_weighted_rows(block, sums, gradients, keys);
    });
    store_rows(block, sums, queries.rows(query_gradient), [&](int /*thread*/, int /*which*/) { return problem.scale; });
  }
};

/// A block for each tile of keys and each of their heads. It adds up the sequences and query heads in order.
struct KeyGradientKernel {
  template <int Width>
  using Memory = AttentionMemory<Width, 2>;
  AttentionProblem problem;
  Heads out_gradient;
  Heads key_gradient;
  Heads value_gradient;
  const QueryNote* notes;

  template <typename Block, int Width>
  struct Sums {
    Tile<Block, Width> of_keys;
    Tile<Block, Width> of_values;
  };

  /// The block's `keys` are counted within the sequence, which has them all.
  template <int Width, typename Block>
  KEEL_DEVICE void add_head(Block& block, const Sequence& sequence, Span keys, int head,
                            Sums<Block, Width>& sums) const {
    auto& memory = block.template shared<Memory<Width>>();
    constexpr int step = Memory<Width>::step;
    const int end = problem.queries_that_see(sequence, keys.end - 1).end;
    const auto fetch = [&](int stage, int first) {
      const Index at = Index{sequence.first_query} + first;
      fetch_rows(block, memory.swept[stage][0], problem.rows(problem.query, head, at, end - first));
      fetch_rows(block, memory.swept[stage][1], problem.rows(out_gradient, head, at, end - first));
      block.each([&](int thread) {
        const bool is_present = thread < end - first;
        const QueryNote* const note = &notes[(at + (is_present ? thread : 0)) * problem.heads + head];
        if (thread < step) block.fetch(&memory.notes[stage][thread], note, is_present);
      });
    };
    sweep<step>(block, problem.queries_that_see(sequence, keys.begin).begin, end, fetch, [&](int stage, int first) {
      const auto& queries = memory.swept[stage][0];
      const auto& upstream = memory.swept[stage][1];
      auto scores = dot_products(block, memory.own[0], queries);
      auto gradients = dot_products(block, memory.own[1], upstream);
      block.each([&](int thread) {
        const std::array own{keys.begin + row_of(thread, 0), keys.begin + row_of(thread, 1)};
        const std::array seers{problem.queries_that_see(sequence, own[0]), problem.queries_that_see(sequence, own[1])};
        const auto go_back = [&](int which, int column, float& score, float& gradient) {
          problem.go_back(memory.notes[stage][column], own[which], seers[which].holds(first + column), score, gradient);
        };
        scores.for_values(thread, go_back, gradients);
      });
      add_weighted_rows(block, sums.of_values, scores, upstream);
      add_weighted_rows(block, sums.of_keys, gradients, queries);
    });
    block.barrier();
  }

  template <int Width, typename Block>
  KEEL_DEVICE void run(Block& block) const {
    auto& memory = block.template shared<Memory<Width>>();
    const int kv_heads = problem.heads / problem.group;
    const auto kv_head = static_cast<int>(block.index() % kv_heads);
    const KeyTile* const place = &problem.key_tiles[block.index() / kv_heads];
    const KeyTile tile = place[0];
    const int count = place[1].first - tile.first;
    const auto rows = [&](const Heads& x) { return problem.rows(x, kv_head, tile.first, count); };
    fetch_rows(block, memory.own[0], rows(problem.key));
    fetch_rows(block, memory.own[1], rows(problem.value));
    block.barrier();

    Sums<Block, Width> sums{};
    for (int i = tile.sequences.begin; i < tile.sequences.end; ++i) {
      const Sequence sequence = problem.sequences[i];
      const int first = tile.first - sequence.first_key;
      const Span keys{first, std::min(first + count, sequence.keys)};
      if (keys.begin >= keys.end) continue;
      for (int member = 0; member < problem.group; ++member)
        add_head<Width>(block, sequence, keys, kv_head * problem.group + member, sums);
    }
    store_rows(block, sums.of_keys, rows(key_gradient), [&](int /*thread*/, int /*which*/) { return problem.scale; });
    store_rows(block, sums.of_values, rows(value_gradient), [](int /*thread*/, int /*which*/) { return 1.0F; });
  }
};

struct AttentionLaunch {
  std::variant<AttendKernel, QueryGradientKernel, KeyGradientKernel> kernel;
  bool is_bf16;  ///< Otherwise fp16.
  Index blocks;  ///< At least one.
};

/// Calls start.operator()<T, Width>(kernel) with the launch's element type, and the width to which its heads are
/// padded.
template <typename Bf16, typename Fp16, typename Start>
void dispatch(const AttentionLaunch& launch, const Start& start) {
  const auto with_kernel = [&](const auto& kernel) {
    const auto with_element = [&]<typename T>(T /*example*/) {
      if (kernel.problem.head_size <= widest_own_head / 2)
        return start.template operator()<T, widest_own_head / 2>(kernel);
      start.template operator()<T, widest_own_head>(kernel);
    };
    launch.is_bf16 ? with_element(Bf16{}) : with_element(Fp16{});
  };
  std::visit(with_kernel, launch.kernel);
}

/// Like their namesakes in launch.h.
const char* launch_on_gpu(const AttentionLaunch& launch, void* stream);
void launch_on_host(const AttentionLaunch& launch);

}  // namespace keel::cuda
