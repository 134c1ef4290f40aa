#pragma once

#include <cstdint>
#include <map>
#include <set>

#include "base/numbers.h"

namespace keel {

/// Places small tensors as LibTorch's caching allocator does: each in the tightest gap of segments that it never gives
/// back. Up to a third of a segment can be left over, and a sharded model's state may be all such tensors.
class SmallPool {
 public:
  static constexpr std::int64_t largest = 1 << 20;

  std::int64_t reserved() const { return segments_ * segment_bytes; }

  /// `bytes` is from 1 to `largest`. Returns the offset.
  std::int64_t take(std::int64_t bytes) {
    bytes = round_up(bytes, step);
    // Segments lie apart, so that no gap spans two.
    if (by_size_.lower_bound({bytes, 0}) == by_size_.end()) add_gap(2 * segment_bytes * segments_++, segment_bytes);
    const auto [size, offset] = *by_size_.lower_bound({bytes, 0});
    remove_gap(offset);
    if (size > bytes) add_gap(offset + bytes, size - bytes);
    return offset;
  }

  void give_back(std::int64_t offset, std::int64_t bytes) {
    std::int64_t end = offset + round_up(bytes, step);
    if (by_offset_.contains(end)) end += remove_gap(end);
    if (const auto after = by_offset_.lower_bound(offset); after != by_offset_.begin()) {
      const auto [start, size] = *std::prev(after);
      if (start + size == offset) offset -= remove_gap(start);
    }
    add_gap(offset, end - offset);
  }

 private:
  static constexpr std::int64_t step = 512;
  static constexpr std::int64_t segment_bytes = 2 << 20;

  void add_gap(std::int64_t offset, std::int64_t size) {
    by_offset_[offset] = size;
    by_size_.emplace(size, offset);
  }

  /// Returns its size.
  std::int64_t remove_gap(std::int64_t offset) {
    const std::int64_t size = by_offset_.extract(offset).mapped();
    by_size_.erase({size, offset});
    return size;
  }

  std::int64_t segments_ = 0;
  std::map<std::int64_t, std::int64_t> by_offset_;
  std::set<std::pair<std::int64_t, std::int64_t>> by_size_;
};

}  // namespace keel
