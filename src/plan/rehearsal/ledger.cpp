#include "plan/rehearsal/ledger.h"

#include <ATen/ops/empty.h>

#include <bit>
#include <map>

#include "base/numbers.h"
#include "device/free_list.h"
#include "device/memory_pool.h"
#include "plan/rehearsal/small_pool.h"

namespace keel {
namespace {

/// LibTorch's caching allocator hands out multiples of 512 bytes, and gives a tensor of 10 MiB or more a segment of
/// its own, in steps of 2 MiB. Those of up to 1 MiB come from a pool apart, and so are loose.
std::int64_t accelerator_block(std::int64_t bytes) {
  return bytes <= SmallPool::largest ? 0 : round_up(bytes, bytes < (10 << 20) ? 512 : 2 << 20);
}

}  // namespace

class Ledger::Books final : public c10::Allocator, public std::enable_shared_from_this<Books> {
 public:
  explicit Books(bool is_accelerator) : is_accelerator_(is_accelerator) {}

  c10::DataPtr allocate(std::size_t size) override {
    // Pinned memory comes in powers of two, and a freed block is kept for the next of its size.
    const bool is_pinned = is_accelerator_ && location == Location::staging;
    const auto bytes = static_cast<std::int64_t>(is_pinned ? std::bit_ceil(size) : size);
    auto* entry = new Entry{shared_from_this(), account(), role, bytes};
    if (entry->account == Account::device) {
      entry->block = is_accelerator_ ? accelerator_block(bytes) : MemoryPool::pooled_size(bytes);
      if (entry->block > 0) entry->offset = blocks.take(entry->block).value();
      entry->is_small = is_accelerator_ && entry->block == 0 && bytes > 0;
      if (entry->is_small) entry->offset = small_.take(bytes);
    }
    if (entry->account == Account::aside) {
      temporaries.bytes += bytes;
      ++temporaries.count;
    }
    entry->is_kept = is_pinned && entry->account == Account::host;
    if (entry->is_kept && spare_pinned_[bytes] > 0) {
      --spare_pinned_[bytes];
    } else {
      enter(*entry, bytes);
    }
    // The address is never read. It is not null, which ATen would take for a tensor with no storage.
    return {entry, entry, &release, c10::kMeta};
  }

  void copy_data(void* /*to*/, const void* /*from*/, std::size_t /*count*/) const override {}

  Totals totals;
  FreeList blocks{std::int64_t{1} << 62};
  Role role = Role::buffers;
  Location location = Location::device;
  bool is_measuring = false;
  Temporaries temporaries;

 private:
  enum class Account { device, host, file, aside };

  struct Entry {
    std::shared_ptr<Books> books;
    Account account;
    Role role;
    std::int64_t bytes;
    std::int64_t block = 0;
    std::int64_t offset = 0;
    bool is_small = false;
    bool is_kept = false;
  };

  Account account() const {
    if (is_measuring) return Account::aside;
    if (location == Location::file) return Account::file;
    return location == Location::device || !is_accelerator_ ? Account::device : Account::host;
  }

  void enter(const Entry& entry, std::int64_t bytes) {
    switch (entry.account) {
      case Account::device:
        totals.live.add(entry.role, bytes);
        if (totals.live.total > totals.peak.total) totals.peak = totals.live;
        totals.crest = std::max(totals.crest, totals.live.total);
        if (entry.block == 0) totals.loose += bytes;
        totals.loose_peak = std::max({totals.loose_peak, totals.loose, small_.reserved()});
        return;
      case Account::host:
        totals.host += bytes;
        totals.host_peak = std::max(totals.host_peak, totals.host);
        return;
      case Account::file:
        totals.file += bytes;
        return;
      case Account::aside:
        aside_ += bytes;
        temporaries.peak = std::max(temporaries.peak, aside_);
    }
  }

  static void release(void* address) {
    const std::unique_ptr<Entry> entry(static_cast<Entry*>(address));
    if (entry->is_kept) {
      ++entry->books->spare_pinned_[entry->bytes];
      return;
    }
    entry->books->enter(*entry, -entry->bytes);
    if (entry->block > 0) entry->books->blocks.give_back(entry->offset, entry->block);
    if (entry->is_small) entry->books->small_.give_back(entry->offset, entry->bytes);
  }

  bool is_accelerator_;
  SmallPool small_;
  std::int64_t aside_ = 0;
  std::map<std::int64_t, std::int64_t> spare_pinned_;  // size to count
};

Ledger::Ledger(bool is_accelerator)
    : books_(std::make_shared<Books>(is_accelerator)), replaced_(c10::GetAllocator(c10::kMeta)) {
  c10::SetAllocator(c10::kMeta, books_.get());
}

Ledger::~Ledger() { c10::SetAllocator(c10::kMeta, replaced_); }

const Ledger::Totals& Ledger::totals() const { return books_->totals; }

std::int64_t Ledger::extent() const { return books_->blocks.extent(); }

void Ledger::begin_phase() { books_->totals.peak = books_->totals.live; }

void Ledger::begin_action(Role role) {
  books_->role = role;
  books_->totals.crest = books_->totals.live.total;
}

Tensor Ledger::allocate(std::int64_t count, at::ScalarType dtype, Location location, Role role) {
  const Role usual = std::exchange(books_->role, role);
  books_->location = location;
  Tensor tensor = at::empty({count}, at::TensorOptions(at::kMeta).dtype(dtype));
  books_->role = usual;
  books_->location = Location::device;
  return tensor;
}

Temporaries Ledger::measure(const std::function<void()>& work) {
  books_->temporaries = {};
  books_->is_measuring = true;
  work();
  books_->is_measuring = false;
  return books_->temporaries;
}

}  // namespace keel
