#pragma once

#include "base/numbers.h"
#include "kernels/cpu/array.h"

namespace keel::cpu {

/// Rows of memory that will be needed next, which a product fetches into the cache a line at a time as it works.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(Array first, Index stride, Index rows, Index width)
      : row_(static_cast<const std::byte*>(first.data)),
        stride_(stride * first.element_bytes()),
        width_(width * first.element_bytes() + static_cast<Index>(reinterpret_cast<std::uintptr_t>(row_) % line_bytes)),
        rows_(rows) {}

  bool is_done() const { return rows_ <= 0; }
  Index lines_left() const { return rows_ * divide_up(width_, line_bytes) - offset_ / line_bytes; }

  void fetch_line() {
    if (is_done()) return;
    __builtin_prefetch(row_ + offset_, 0, 2);
    offset_ += line_bytes;
    if (offset_ < width_) return;
    offset_ = 0;
    row_ += stride_;
    --rows_;
  }

  void fetch_all() {
    while (!is_done()) fetch_line();
  }

 private:
  static constexpr Index line_bytes = 64;

  const std::byte* row_ = nullptr;
  Index stride_ = 0;
  Index width_ = 0;
  Index rows_ = 0;
  Index offset_ = 0;
};

/// The part of a Lookahead that one product fetches.
struct Fetch {
  Lookahead* from = nullptr;
  Index lines = 0;
};

}  // namespace keel::cpu
