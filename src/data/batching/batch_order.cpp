#include "data/batching/batch_order.h"

#include <algorithm>
#include <numeric>

#include "base/numbers.h"
#include "base/random.h"

namespace keel {
namespace {

// Each round roughly halves the distance from a uniform shuffle.
constexpr std::uint64_t shuffle_rounds = 64;

}  // namespace

// The swap-or-not shuffle (Hoang, Morris and Rogaway). Unlike a Feistel network it works on any count and stays
// uniform on tiny ones. Resumed runs rely on its exact values.
void shuffle_positions(std::span<std::int64_t> positions, std::int64_t count, std::uint64_t key) {
  for (std::uint64_t round = 0; round < shuffle_rounds; ++round) {
    const auto pivot = static_cast<std::int64_t>(subkey(key, 2 * round) % count);
    const std::uint64_t coin_key = subkey(key, 2 * round + 1);
    for (std::int64_t& position : positions) {
      const std::int64_t partner = pivot - position + (pivot < position ? count : 0);
      const auto swap = static_cast<std::int64_t>(subkey(coin_key, std::max(position, partner)) >> 63);
      position += swap * (partner - position);
    }
  }
}

BatchOrder::BatchOrder(std::int64_t samples, std::int64_t global_batch, bool shuffle, std::uint64_t seed,
                       bool drops_last)
    : samples_(samples),
      global_batch_(global_batch),
      shuffle_(shuffle),
      drops_last_(drops_last),
      key_(root_key(seed, RandomUse::shuffle)) {}

std::int64_t BatchOrder::steps_per_epoch() const {
  return drops_last_ ? samples_ / global_batch_ : divide_up(samples_, global_batch_);
}

std::vector<std::int64_t> BatchOrder::batch(std::int64_t step) const {
  const std::int64_t epoch = (step - 1) / steps_per_epoch();
  const std::int64_t first = (step - 1) % steps_per_epoch() * global_batch_;
  std::vector<std::int64_t> samples(std::min(global_batch_, samples_ - first));
  std::iota(samples.begin(), samples.end(), first);
  if (shuffle_) shuffle_positions(samples, samples_, subkey(key_, epoch));
  return samples;
}

}  // namespace keel
