#pragma once

#include <array>

#include "kernels/cpu/recurrent/delta_rule.h"
#include "kernels/cpu/recurrent/small_matrix.h"

// The delta rule on a chunk of one document's rows, as products. With the state S before the chunk:
//   U = T beta (V - kept K S), the values that are written, where T inverts I + beta (K K^T * between) below its
//   diagonal out = kept Q S + (Q K^T * between) U S = kept[last] S + (between[last] K)^T U
// `kept` is what is left of S at each row, and `between` what is left at one row of what another wrote.
namespace keel::cpu {

/// Longer chunks spend more on the rows' effects on each other, and shorter ones more on moving the state.
constexpr Index chunk_rows = 32;
using PerRow = std::array<float, chunk_rows>;

/// What the value heads of one key head share. A short chunk is filled up with zeros.
struct ChunkKeys {
  ChunkKeys(const DeltaProblem& whole, MatrixCarver& memory);

  /// The states alone need no queries.
  void load(Index key_head, Range own_rows, bool with_queries);
  /// Copies the chunk's rows of one head of x [rows, heads, to.columns].
  void read(const StridedArray& x, Index heads, Index head, const SmallMatrix& to) const;
  void write(const SmallMatrix& from, const StridedArray& x, Index heads, Index head) const;

  const DeltaProblem& problem;
  Range rows;
  SmallMatrix query;  ///< Normalised, like the key.
  SmallMatrix key;
  SmallMatrix key_columns;
  SmallMatrix query_key;  ///< Q K^T
  SmallMatrix key_key;
  PerRow query_factors{};  ///< By which they were normalised.
  PerRow key_factors{};
};

/// One value head's part.
struct ChunkHead {
  ChunkHead(const ChunkKeys& shared, MatrixCarver& memory);

  /// Computes all up to U.
  void load(Index head, const SmallMatrix& state);
  /// Q K^T * between, in `scores`.
  void find_scores() const;
  void find_outputs(const SmallMatrix& state, const SmallMatrix& out) const;
  /// `next` may be `state`.
  void advance(const SmallMatrix& state, const SmallMatrix& next) const;

  const ChunkKeys& keys;
  PerRow beta{};
  PerRow kept{};
  SmallMatrix between;
  SmallMatrix solver;  ///< T
  SmallMatrix scores;
  SmallMatrix recalled;  ///< kept K S
  SmallMatrix surprise;  ///< V - recalled
  SmallMatrix written;   ///< U
  SmallMatrix spare;     ///< Like it.

 private:
  void load_gates(Index head);
  void invert() const;
};

}  // namespace keel::cpu
