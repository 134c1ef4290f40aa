#pragma once

#include "kernels/cuda/device/team.h"

// Tokens on their way to experts and back. kernels/expert_kernels.h describes the tensors.
namespace keel::cuda {

/// A counting sort in three launches. In the first and the last, a thread has one bucket of one strip of rows.
struct TokenSort {
  static constexpr Index strip_rows = 64;
  const float* routes;
  std::int32_t* cells;  ///< [buckets * strips + 1]: each cell's copies, and then the place of its first
  std::int64_t* places;
  std::int64_t* sources;
  float* weights;
  Index rows;  ///< Those that are sorted.
  Index top;
  Index first_expert;
  Index span;
  Index buckets;
  Index strips;

  /// Neighbouring threads have one strip, and so read the same addresses.
  KEEL_DEVICE std::int32_t& cell_of(Index thread) const { return cells[thread % buckets * strips + thread / buckets]; }

  /// Calls work(row, choice) for each row's first choice in the thread's bucket.
  KEEL_DEVICE void for_each_copy(Index thread, const auto& work) const {
    const auto lowest = static_cast<float>(first_expert + thread % buckets * span);
    const Index first_row = thread / buckets * strip_rows;
    for (Index row = first_row; row < first_row + strip_rows && row < rows; ++row) {
      for (Index choice = 0; choice < top; ++choice) {
        const float within = routes[row * 2 * top + choice] - lowest;
        if (within < 0 || within >= static_cast<float>(span)) continue;
        work(row, choice);
        break;
      }
    }
  }
};

/// It also clears the results.
struct CountCopiesKernel {
  static constexpr int pack = 1;
  TokenSort sort;
  Index all_places;
  Index all_copies;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    std::int32_t count = 0;
    sort.for_each_copy(team.index(), [&](Index /*row*/, Index /*choice*/) { ++count; });
    sort.cell_of(team.index()) = count;
    for (Index at = team.index(); at < all_places; at += sort.buckets * sort.strips) {
      sort.places[at] = -1;
      if (at >= all_copies) continue;
      sort.sources[at] = -1;
      sort.weights[at] = 0;
    }
  }
};

/// One team turns the cells' counts into places.
struct ScanCopiesKernel {
  static constexpr int pack = 1;
  static constexpr int pieces = most_team_threads;
  TokenSort sort;
  std::int32_t* piece_sums;
  std::int64_t* counts;
  std::int32_t* ends;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index cells = sort.buckets * sort.strips;
    const Index length = cells / pieces + 1;
    team.each(pieces, [&](Index piece) {
      std::int32_t sum = 0;
      for (Index at = piece * length; at < (piece + 1) * length && at < cells; ++at) sum += sort.cells[at];
      piece_sums[piece] = sum;
    });
    team.each(cells / length + 1, [&](Index piece) {
      std::int32_t place = 0;
      for (Index earlier = 0; earlier < piece; ++earlier) place += piece_sums[earlier];
      for (Index at = piece * length; at < (piece + 1) * length && at <= cells; ++at) {
        const std::int32_t count = at < cells ? sort.cells[at] : 0;
        sort.cells[at] = place;
        place += count;
      }
    });
    team.each(sort.buckets, [&](Index bucket) {
      ends[bucket] = sort.cells[(bucket + 1) * sort.strips];
      counts[bucket] = ends[bucket] - sort.cells[bucket * sort.strips];
    });
  }
};

struct PlaceCopiesKernel {
  static constexpr int pack = 1;
  TokenSort sort;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    Index place = sort.cell_of(team.index());
    sort.for_each_copy(team.index(), [&](Index row, Index choice) {
      sort.places[row * sort.top + choice] = place;
      sort.sources[place] = row;
      sort.weights[place++] = sort.routes[(2 * row + 1) * sort.top + choice];
    });
  }
};

/// A thread for each pack of `out`, as in the next.
struct PermuteKernel {
  static constexpr int pack = 8;
  const void* x;
  const std::int64_t* sources;
  void* out;
  Index width;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index packs = width / N;
    const Index row = team.index() / packs;
    const Index source = sources[row];
    const Floats<N> values = load_or<T, N>(source < 0 ? nullptr : x, team.index() + (source - row) * packs, 0);
    store<T, N>(out, team.index(), [&](int i) { return values[i]; });
  }
};

/// A row gathers its copies in the order of its choices, so nothing is added atomically.
struct CombineKernel {
  static constexpr int pack = 8;
  const void* x;
  const std::int64_t* places;
  void* out;
  Index width;
  Index top;
  Index first;
  Index copies;
  bool accumulates;

  template <typename T, int N>
  KEEL_DEVICE void run(const auto& team) const {
    const Index packs = width / N;
    const Index row = team.index() / packs;
    Floats<N> sum = load_or<T, N>(accumulates ? out : nullptr, team.index(), 0);
    for (Index choice = 0; choice < top; ++choice) {
      const Index copy = places[row * top + choice] - first;
      if (copy >= 0 && copy < copies) sum = Plus{}(sum, load<T, N>(x, team.index() + (copy - row) * packs));
    }
    store<T, N>(out, team.index(), [&](int i) { return sum[i]; });
  }
};

}  // namespace keel::cuda
