#pragma once

#include <array>
#include <cstdint>

#include "base/numbers.h"
#include "kernels/cpu/row_ops.h"

namespace keel::cpu {

/// Attention works on this many (query, head) pairs at a time, one in each lane of a few vectors. A softmax
/// then needs no operation across lanes.
constexpr Index tile_lanes = 64;

template <typename Value>
using PerLane = std::array<Value, tile_lanes>;

/// Which keys each lane sees, by index within the segment, and its dropout seed.
struct LaneMasks {
  PerLane<std::uint32_t> first_key;
  PerLane<std::uint32_t> key_count;
  PerLane<std::uint32_t> seed;
};

struct ScoreBlock {
  float* scores;   ///< [keys, tile_lanes]
  float scale;     ///< Above 0. The softmax is of the scores times this.
  float soft_cap;  ///< As in an Attention.
  Index first_key;
  /// For each line_floats lanes, how many of the keys have scores. Those lanes see none of the others.
  std::array<Index, tile_lanes / line_floats> keys;
  Index lanes;  ///< In use; a multiple of line_floats.
  const LaneMasks& masks;
  Range seen_by_all;  ///< Within the block.
  DropoutRule dropout;
};

/// A softmax over the keys seen so far.
struct RunningSoftmax {
  PerLane<float> maximum;
  PerLane<float> sum;  ///< Of exp(score - maximum).
  float* weighted;     ///< [head_size, tile_lanes]: the values, weighted likewise.
  Index head_size;
};

/// Single-threaded work around exponentials.
struct SoftmaxOps {
  float (*maximum)(const float* x, Index count);
  /// Returns the sum of exp(x - shift), and writes the terms to the optional `out`.
  float (*exponentiate)(const float* x, float shift, float* out, Index count);
  /// Takes the block into `running`, except that the caller adds to `weighted`, for which the scores are
  /// replaced by their weights after dropout.
  void (*absorb)(const ScoreBlock& block, RunningSoftmax& running);
  /// Replaces the scores by the probabilities after dropout, and the gradients of those, which are shaped like
  /// the scores, by the gradients of the scores. `expected` is each lane's output times its gradient.
  void (*differentiate)(const ScoreBlock& block, const PerLane<float>& log_sum, const PerLane<float>& expected,
                        float* gradients);
};

/// For the best instruction set of this processor.
const SoftmaxOps& softmax_ops();

}  // namespace keel::cpu
