#pragma once

#include <algorithm>

#include "base/numbers.h"
#include "kernels/cpu/gemm/matrix_ops.h"
#include "kernels/cpu/row_ops.h"

namespace keel::cpu {

/// An fp32 matrix that stays in the cache. Its rows start on cache lines.
struct SmallMatrix {
  float* data = nullptr;
  Index rows = 0;
  Index columns = 0;
  Index stride = round_up(columns, line_floats);

  float* operator[](Index row) const { return data + row * stride; }
  Index floats() const { return rows * stride; }
  LeftOperand left() const { return {.data = data, .row_stride = stride}; }

  void clear() const { std::fill_n(data, floats(), 0.0F); }
  void assign_transpose(const SmallMatrix& from) const {
    matrix_ops().transpose({from.data, from.stride}, from.rows, from.columns, {data, stride});
  }
  /// Row i becomes factor_of(i) times that of `from`, which may be this matrix.
  template <typename Factor>
  void assign_scaled(const SmallMatrix& from, const Factor& factor_of) const {
    const RowOps& ops = row_ops();
    for (Index row = 0; row < rows; ++row) ops.scale(from[row], factor_of(row), (*this)[row], columns);
  }

  void assign_product(LeftOperand a, const SmallMatrix& b) const { multiply(a, b, /*accumulate=*/false); }
  void add_product(LeftOperand a, const SmallMatrix& b) const { multiply(a, b, /*accumulate=*/true); }

 private:
  void multiply(LeftOperand a, const SmallMatrix& b, bool accumulate) const {
    const MatrixOps& ops = matrix_ops();
    ops.multiply({a, {b.data, b.stride, ops.tile_columns}, {data, stride}, rows, columns, b.rows, accumulate});
  }
};

inline LeftOperand transposed(const SmallMatrix& x) {
  return {.data = x.data, .row_stride = 1, .depth_stride = x.stride};
}

/// Cuts matrices from a part of a Workspace. With no memory it only counts the floats.
class MatrixCarver {
 public:
  explicit MatrixCarver(float* memory = nullptr) : memory_(memory) {}

  SmallMatrix take(Index rows, Index columns) {
    const SmallMatrix matrix{memory_ != nullptr ? memory_ + taken_ : nullptr, rows, columns};
    taken_ += matrix.floats();
    return matrix;
  }
  Index taken() const { return taken_; }

 private:
  float* memory_;
  Index taken_ = 0;
};

}  // namespace keel::cpu
