#pragma once

#include <optional>

#include "kernels/kernels.h"

namespace keel {

/// The elements between the end of one row and the start of the next. Empty unless each row is contiguous.
inline std::optional<std::int64_t> row_gap(const Tensor& x) {
  if (x.is_contiguous()) return 0;
  std::int64_t width = 1;
  for (std::int64_t dim = x.dim() - 1; dim > 0; --dim) {
    if (x.size(dim) > 1 && x.stride(dim) != width) return std::nullopt;
    width *= x.size(dim);
  }
  if (x.dim() < 2 || x.stride(0) < width) return std::nullopt;
  return x.stride(0) - width;
}

}  // namespace keel
