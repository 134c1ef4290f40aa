#include "device/memory_pool.h"

#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <vector>

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"
#include "device/free_list.h"

namespace keel {
namespace {

constexpr std::int64_t alignment = 64;
// Address space only: a page becomes resident when it is first written.
constexpr std::int64_t segment_bytes = std::int64_t{4} << 30;
#ifdef __SANITIZE_ADDRESS__
// ASan sees overruns only in blocks from malloc.
constexpr std::int64_t least_pooled = std::numeric_limits<std::int64_t>::max();
#else
// Smaller blocks would splinter the pool, and malloc keeps them without faults.
constexpr std::int64_t least_pooled = 32 << 10;
#endif

}  // namespace

/// A mapping, cut into blocks.
class MemoryPool::Segment {
 public:
  Segment(char* base, std::int64_t size) : base_(base), size_(size), blocks_(size) {}

  bool holds(const char* block) const { return block >= base_ && block < base_ + size_; }
  std::int64_t extent() const { return blocks_.extent(); }
  void unmap() const { ::munmap(base_, size_); }

  char* take(std::int64_t bytes) {
    const std::optional<std::int64_t> offset = blocks_.take(bytes);
    return offset ? base_ + *offset : nullptr;
  }

  void give_back(const char* block, std::int64_t bytes) { blocks_.give_back(block - base_, bytes); }

 private:
  char* base_;
  std::int64_t size_;
  FreeList blocks_;
};

/// Deletes itself once its pool and its last block are gone.
class MemoryPool::Arena final : public c10::Allocator {
 public:
  explicit Arena(std::optional<std::int64_t> limit) : limit_(limit) {}
  ~Arena() override {
    for (const Segment& segment : segments_) segment.unmap();
  }

  static bool is_pooled(std::int64_t bytes) { return bytes >= least_pooled; }
  static std::int64_t block_size(std::int64_t bytes) { return alignment + round_up(bytes, alignment); }

  c10::DataPtr allocate(std::size_t size) override {
    if (size == 0) return {nullptr, nullptr, &release, c10::kCPU};
    const auto bytes = static_cast<std::int64_t>(size);
    const std::lock_guard lock(mutex_);
    if (limit_ && usage_.live + bytes > *limit_) throw shortage(bytes, "memory.limit is " + format_bytes(*limit_));
    char* block = is_pooled(bytes) ? take(block_size(bytes))
                                   : static_cast<char*>(std::aligned_alloc(alignment, block_size(bytes)));
    if (block == nullptr) throw shortage(bytes, "the system refused it");
    new (block) Header{this, bytes};
    usage_.live += bytes;
    usage_.peak_live = std::max(usage_.peak_live, usage_.live);
    return {block + alignment, block + alignment, &release, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* to, const void* from, std::size_t count) const override { default_copy_data(to, from, count); }

  Usage usage() {
    const std::lock_guard lock(mutex_);
    Usage usage = usage_;
    for (const Segment& segment : segments_) usage.extent += segment.extent();
    return usage;
  }

  void reserve(std::int64_t bytes) {
    const std::lock_guard lock(mutex_);
    char* base = add_segment(segments_.begin(), bytes, bytes + segment_bytes);
    if (base == nullptr) throw shortage(bytes, "the system refused it");
    const std::int64_t page = ::sysconf(_SC_PAGESIZE);
    for (std::int64_t offset = 0; offset < bytes; offset += page) base[offset] = 0;
  }

  void abandon() {
    std::unique_lock lock(mutex_);
    abandoned_ = true;
    delete_if_unused(lock);
  }

 private:
  /// Stands before each block's data, as a deleter is given nothing but the address.
  struct Header {
    Arena* arena;
    std::int64_t bytes;
  };

  static void release(void* data) {
    if (data == nullptr) return;
    char* block = static_cast<char*>(data) - alignment;
    const auto [arena, bytes] = *reinterpret_cast<Header*>(block);
    std::unique_lock lock(arena->mutex_);
    if (is_pooled(bytes)) {
      std::ranges::find_if(arena->segments_, [&](const Segment& segment) {
        return segment.holds(block);
      })->give_back(block, block_size(bytes));
    } else {
      std::free(block);
    }
    arena->usage_.live -= bytes;
    arena->delete_if_unused(lock);
  }

  char* take(std::int64_t bytes) {
    for (Segment& segment : segments_) {
      if (char* block = segment.take(bytes)) return block;
    }
    return add_segment(segments_.end(), bytes, std::max(bytes, segment_bytes)) != nullptr ? segments_.back().take(bytes)
                                                                                          : nullptr;
  }

  /// Returns its address. `least` is the second try, for processes whose address space is limited.
  char* add_segment(std::vector<Segment>::iterator before, std::int64_t least, std::int64_t wanted) {
    for (const std::int64_t size : {wanted, least}) {
      void* base = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      if (base == MAP_FAILED) continue;
      ::madvise(base, size, MADV_HUGEPAGE);
      segments_.emplace(before, static_cast<char*>(base), size);
      return static_cast<char*>(base);
    }
    return nullptr;
  }

  Error shortage(std::int64_t bytes, const std::string& reason) const {
    return {ExitStatus::does_not_fit,
            fmt::format("out of memory: tensors hold {} and need {} more, but {}. Lower train.micro_batch or "
                        "data.seq_length, set memory.recompute, or shard over more ranks with parallel.zero.",
                        format_bytes(usage_.live), format_bytes(bytes), reason)};
  }

  void delete_if_unused(std::unique_lock<std::mutex>& lock) {
    if (!abandoned_ || usage_.live > 0) return;
    lock.unlock();
    delete this;
  }

  std::optional<std::int64_t> limit_;
  std::mutex mutex_;
  std::vector<Segment> segments_;
  Usage usage_;
  bool abandoned_ = false;
};

MemoryPool::MemoryPool(std::optional<std::int64_t> limit)
    : arena_(new Arena(limit)), replaced_(c10::GetCPUAllocator()) {
  c10::SetCPUAllocator(arena_);
}

MemoryPool::~MemoryPool() {
  c10::SetCPUAllocator(replaced_);
  arena_->abandon();
}

void MemoryPool::reserve(std::int64_t bytes) const {
  if (bytes > 0) arena_->reserve(bytes);
}

std::int64_t MemoryPool::pooled_size(std::int64_t bytes) {
  return Arena::is_pooled(bytes) ? Arena::block_size(bytes) : 0;
}

MemoryPool::Usage MemoryPool::usage() const { return arena_->usage(); }

}  // namespace keel
