#pragma once

#include <array>

#include "base/numbers.h"
#include "kernels/cpu/row_ops.h"

// Vector code sees only fp32. These hand it fp32 arrays as they are, and 16-bit ones through scratch memory.
namespace keel::cpu {

/// Copies [rows, width] to fp32.
void widen_rows(Array from, Index stride, Index rows, Index width, Rows to);

/// `from` itself if it is fp32, or else a contiguous copy in `scratch`.
Rows as_fp32_rows(Array from, Index stride, Index rows, Index width, float* scratch);

/// For pair_ops(): copies bf16 [rows, width] to floats that each hold two neighbours of a row, or of a column. An odd
/// one out is paired with zero.
Rows pair_along_rows(Array from, Index stride, Index rows, Index width, float* scratch);
Rows pair_across_rows(Array from, Index stride, Index rows, Index width, float* scratch);
/// `from` itself if its rows are whole, aligned pairs, or else pair_along_rows().
Rows as_pair_rows(Array from, Index stride, Index rows, Index width, float* scratch);

/// Stages one span of several arrays, which crosses no gap. Absent arrays give null.
class Stage {
 public:
  static constexpr Index slots = 5;

  /// `scratch` has room for `slots` spans, unless every array is fp32.
  Stage(const RowOps& ops, Range span, float* scratch) : ops_(ops), span_(span), scratch_(scratch) {}

  Index size() const { return span_.size(); }

  const float* read(const StridedArray& array) { return array ? read_start(array.at(span_.begin)) : nullptr; }
  /// Reads from the array's start, for a vector that every row shares.
  const float* read_start(Array array);
  /// What is written reaches the array at the next flush.
  float* write(const StridedArray& array);
  /// Both reads and writes.
  float* change(const StridedArray& array);
  /// Also ends the life of every pointer handed out.
  void flush();

 private:
  float* take_slot(Array destination);

  const RowOps& ops_;
  Range span_;
  float* scratch_;
  Index used_ = 0;
  std::array<Array, slots> destinations_;
};

}  // namespace keel::cpu
