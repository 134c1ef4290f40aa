#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace keel {

/// Replaces each position in [0, count) by the one to which the permutation that `key` chooses takes it.
void shuffle_positions(std::span<std::int64_t> positions, std::int64_t count, std::uint64_t key);

/// Which samples each update trains on: a pure function of its settings and the step, in constant memory.
/// A batch never spans two epochs, so an epoch's last batch may be short, unless it `drops_last`.
class BatchOrder {
 public:
  BatchOrder(std::int64_t samples, std::int64_t global_batch, bool shuffle, std::uint64_t seed,
             bool drops_last = false);

  std::int64_t steps_per_epoch() const;
  /// The samples of update `step`, counted from 1.
  std::vector<std::int64_t> batch(std::int64_t step) const;

 private:
  std::int64_t samples_;
  std::int64_t global_batch_;
  bool shuffle_;
  bool drops_last_;
  std::uint64_t key_;
};

}  // namespace keel
