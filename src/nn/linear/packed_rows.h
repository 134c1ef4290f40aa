#pragma once

#include "nn/linear/weight_format.h"
#include "nn/parameter.h"

namespace keel {

/// The form in which a rank holds each row of a packed parameter: as every block of the whole tensor that its box
/// touches. Neighbouring tensor ranks may thus hold the same block, and no layout changes a weight.
class PackedRows {
 public:
  explicit PackedRows(const ParameterSpec& spec);

  /// Of the whole tensor, which those blocks cover.
  Range columns() const { return columns_; }
  /// The weights in a row's blocks, with any zeros that fill them up.
  std::int64_t width() const { return blocks_ * packing_.block; }
  std::int64_t row_bytes() const { return blocks_ * packing_.bytes; }

  /// From values [rows, columns()] to flat bytes, on the host.
  Tensor pack(const Tensor& values) const;
  /// From the bytes of whole rows to [rows, `wanted` columns], contiguous.
  Tensor unpack(const Tensor& packed, Range wanted, at::ScalarType dtype) const;

 private:
  const Packing& packing_;
  std::int64_t blocks_;
  Range columns_;
};

}  // namespace keel
