#pragma once

#include <cstdint>
#include <optional>

namespace c10 {
struct Allocator;
}

namespace keel {

/// While it lives, CPU tensors come from memory that keel keeps. Freed blocks are reused, lowest address first,
/// so an update that repeats the last one's allocations gets the same addresses and faults in no page.
/// LibTorch has one CPU allocator, so a process has one pool at a time. Tensors may outlive it.
class MemoryPool {
 public:
  /// Needing more than `limit` bytes is an error.
  explicit MemoryPool(std::optional<std::int64_t> limit = std::nullopt);
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;
  ~MemoryPool();

  struct Usage {
    std::int64_t live = 0;       ///< Bytes in tensors now.
    std::int64_t peak_live = 0;  ///< The most there have been.
    std::int64_t extent = 0;     ///< Bytes ever handed out, the gaps between blocks included.
  };
  Usage usage() const;
  /// Makes the lowest `bytes` of the pool resident, in one stretch, so that no later tensor faults in a page.
  void reserve(std::int64_t bytes) const;
  /// What a tensor of that size takes from the pool: 0 for a small one, which comes from malloc.
  static std::int64_t pooled_size(std::int64_t bytes);

 private:
  class Arena;
  class Segment;
  Arena* arena_;
  c10::Allocator* replaced_;
};

}  // namespace keel
