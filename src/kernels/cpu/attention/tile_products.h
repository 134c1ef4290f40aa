#pragma once

#include <memory>

#include "kernels/cpu/amx/amx.h"
#include "kernels/cpu/gemm/lookahead.h"
#include "kernels/cpu/softmax_ops.h"

namespace keel::cpu {

/// A tile meets this many keys at a time.
constexpr Index block_keys = 96;

/// The heads of some keys or lanes, [count, head_size], in the layouts that a unit multiplies. A product sums along
/// the head or across the heads, and the memory for a layout is null if none needs it.
struct Heads {
  float* along = nullptr;
  float* across = nullptr;
};

/// A tile and the keys of a block that it sees.
struct Meeting {
  Index first_key = 0;                ///< Within the block; a multiple of key_step().
  decltype(ScoreBlock::keys) keys{};  ///< From there on, as in a ScoreBlock.
  Index lanes = 0;
  Lookahead* next_keys = nullptr;  ///< The products fetch some of these.
  Lookahead* next_values = nullptr;
  float* scratch = nullptr;
};

/// The matrix products of attention, on one of the processor's units. "Rows" are [lanes or keys, row_size], and
/// "columns" are [row_size or keys, tile_lanes], both in fp32.
class TileProducts {
 public:
  virtual ~TileProducts() = default;

  /// The head's size with its padding.
  virtual Index row_size() const = 0;
  /// The floats of one layout of that many heads.
  virtual Index floats_for(Index heads) const = 0;
  virtual Index scratch_size() const = 0;
  virtual Index key_step() const = 0;
  /// So many neighbouring lanes meet equally many keys.
  virtual Index lane_step() const = 0;

  /// `to` may come back with both layouts in one place.
  virtual void lay_out_keys(Array first, Index stride, Index keys, Heads& to) const = 0;
  /// `rows` are zero beyond the head's size, and up to a multiple of line_floats lanes.
  virtual void lay_out_lanes(Rows rows, Index lanes, const Heads& to) const = 0;

  /// out [keys, lanes] = keys [keys, head_size] x transposed lanes [lanes, head_size]
  virtual void match(const Meeting& meeting, const Heads& keys, const Heads& lanes, float* out) const = 0;
  /// columns [head_size, lanes] += transposed keys [keys, head_size] x weights [keys, lanes]
  virtual void sum_over_keys(const Meeting& meeting, const Heads& keys, float* weights, float* columns) const = 0;
  /// by_key [keys, head_size] += weights [keys, lanes] x lanes [lanes, head_size]
  virtual void sum_over_lanes(const Meeting& meeting, float* weights, const Heads& lanes, Rows by_key) const = 0;
};

std::unique_ptr<TileProducts> make_vector_products(Index head_size);
// In bf16 these two round the weights to it before they multiply them, as flash attention does.
std::unique_ptr<TileProducts> make_pair_products(Index head_size);
std::unique_ptr<TileProducts> make_amx_products(const amx::Ops& ops, Index head_size, Storage storage);

}  // namespace keel::cpu
