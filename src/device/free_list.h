#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>

namespace keel {

/// Cuts blocks from a range of addresses, lowest first. The pool places tensors with it, and so does a rehearsal.
class FreeList {
 public:
  explicit FreeList(std::int64_t size) : free_{{0, size}} {}

  /// The end of the highest block that it ever handed out.
  std::int64_t extent() const { return extent_; }

  std::optional<std::int64_t> take(std::int64_t bytes) {
    for (const auto [offset, size] : free_) {
      if (size < bytes) continue;
      free_.erase(offset);
      if (size > bytes) free_[offset + bytes] = size - bytes;
      extent_ = std::max(extent_, offset + bytes);
      return offset;
    }
    return std::nullopt;
  }

  void give_back(std::int64_t offset, std::int64_t bytes) {
    const auto joined = free_.emplace(offset, bytes).first;
    join_with_next(joined);
    if (joined != free_.begin()) join_with_next(std::prev(joined));
  }

 private:
  using Blocks = std::map<std::int64_t, std::int64_t>;  // offset to size

  void join_with_next(Blocks::iterator block) {
    const auto next = std::next(block);
    if (next == free_.end() || next->first != block->first + block->second) return;
    block->second += next->second;
    free_.erase(next);
  }

  std::int64_t extent_ = 0;
  Blocks free_;
};

}  // namespace keel
