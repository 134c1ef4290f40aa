#pragma once

#include <numeric>
#include <vector>

#include "config/run_file.h"

namespace keel {

/// Along the pipeline axis.
enum class Direction { forward, backward };

/// A rank's place on each axis of the grid.
struct Coordinates {
  int tensor = 0;
  int context = 0;
  int data = 0;
  int pipeline = 0;
  int expert = 0;  ///< It follows from `context` and `data`.
};

/// The grid of ranks. The tensor axis varies fastest, since it talks most, then context, data and pipeline.
struct Layout {
  int tensor = 1;
  int context = 1;
  int data = 1;
  int pipeline = 1;
  int interleave = 1;
  bool sequence = false;
  int zero = 0;
  /// How many of the replicas share one copy of the sharded state.
  int shards = 1;
  /// Runs of this many replicas split each layer's experts.
  int expert = 1;

  int ranks() const { return tensor * context * data * pipeline; }
  /// The ranks that hold the same weights and see different tokens.
  int replicas() const { return context * data; }
  /// Like `shards`, among the replicas that hold the same experts.
  int expert_shards() const { return shards / std::gcd(shards, expert); }
  int stages() const { return pipeline * interleave; }
  Coordinates coordinates(int rank) const;
};

/// The layout that the run asks for, or an error with the arithmetic. `ranks_per_node` is 0 if the machines
/// hold different numbers of ranks.
Layout make_layout(const RunFile& run, int ranks, int ranks_per_node);

/// The divisors of `number`, as text.
std::string list_divisors(std::int64_t number);

}  // namespace keel
