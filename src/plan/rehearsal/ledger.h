#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>

#include "device/device.h"

namespace keel {

/// Bytes in live tensors, by what they are for.
struct Holdings {
  std::array<std::int64_t, 5> by_role{};
  std::int64_t total = 0;

  std::int64_t of(Role role) const { return by_role[static_cast<std::size_t>(role)]; }
  void add(Role role, std::int64_t bytes) {
    by_role[static_cast<std::size_t>(role)] += bytes;
    total += bytes;
  }
};

/// What a kernel allocates and frees again.
struct Temporaries {
  std::int64_t peak = 0;
  std::int64_t bytes = 0;  ///< All of them together.
  std::int64_t count = 0;
};

/// While it lives, it is the allocator of ATen's Meta device, and counts what tensors there would take. LibTorch has
/// one such allocator, so a process has one ledger at a time.
class Ledger {
 public:
  /// Blocks are placed as the CPU's pool places them, or rounded as on an accelerator. On a CPU the host is the device.
  explicit Ledger(bool is_accelerator);
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;
  ~Ledger();

  struct Totals {
    Holdings live;                ///< On the device.
    Holdings peak;                ///< Since begin_phase().
    std::int64_t crest = 0;       ///< The most since begin_action().
    std::int64_t loose = 0;       ///< In tensors too small for the pool.
    std::int64_t loose_peak = 0;  ///< On an accelerator, with the gaps between them.
    std::int64_t host = 0;
    std::int64_t host_peak = 0;
    std::int64_t file = 0;
  };
  const Totals& totals() const;
  /// The end of the highest block so far, with the gaps below it.
  std::int64_t extent() const;

  void begin_phase();
  /// What is allocated from here on has that role.
  void begin_action(Role role);
  Tensor allocate(std::int64_t count, at::ScalarType dtype, Location location, Role role);
  /// Runs `work`, whose tensors are measured but enter no total.
  Temporaries measure(const std::function<void()>& work);

 private:
  class Books;
  std::shared_ptr<Books> books_;
  c10::Allocator* replaced_;
};

}  // namespace keel
