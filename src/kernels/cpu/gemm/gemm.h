#pragma once

#include <span>

#include "kernels/cpu/array.h"

namespace keel::cpu {

namespace amx {
struct Ops;
}

/// What may multiply, beside the fp32 vector unit.
struct Units {
  const amx::Ops* tiles = nullptr;
  bool pairs = false;  ///< The factors go to pair_ops() instead of being widened.

  /// The fastest of this processor.
  static Units find();
  /// Those of them that take such factors.
  Units for_factors(Storage left, Storage right) const {
    if (left != right || left == Storage::fp16) return {};
    return {tiles, pairs && left == Storage::bf16};
  }
};

/// A factor of a product, as lines that run along the depth: the rows of the left one, the columns of the right.
struct Factor {
  Array data;
  bool lines_are_contiguous = true;  ///< If not, neighbouring lines are interleaved.
  Index stride = 0;                  ///< Of the dimension that is not contiguous.

  Array at(Index line, Index depth) const {
    return data + (lines_are_contiguous ? line * stride + depth : depth * stride + line);
  }
  Factor from(Index line, Index depth) const { return {at(line, depth), lines_are_contiguous, stride}; }
};

/// out [rows, columns] = left [rows, depth] x right [depth, columns], plus `out` if `accumulate`. No size is 0.
struct Gemm {
  Factor left;
  Factor right;
  Array out;
  Index rows = 0;
  Index columns = 0;
  Index depth = 0;
  bool accumulate = false;
  Units units;
  Index out_gap = 0;  ///< The elements between two rows of `out`.

  Index out_stride() const { return columns + out_gap; }
};

/// Products with different results, which the threads share as one piece of work. A result's bits depend neither on
/// the number of threads nor on the other products. Fewer rows or less depth never need more workspace.
void multiply(std::span<const Gemm> products, Crew crew);

}  // namespace keel::cpu
