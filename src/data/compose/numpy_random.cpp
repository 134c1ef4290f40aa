#include "data/compose/numpy_random.h"

#include <array>
#include <numeric>

namespace keel {
namespace {

using Wide = unsigned __int128;

/// SeedSequence's hash, whose multiplier moves on with every use.
struct RollingHash {
  std::uint32_t multiplier;
  std::uint32_t step;

  std::uint32_t operator()(std::uint32_t value) {
    value ^= multiplier;
    multiplier *= step;
    value *= multiplier;
    return value ^ (value >> 16);
  }
};

/// `SeedSequence(seed).generate_state(4, uint64)`.
std::array<std::uint64_t, 4> expand_seed(std::uint64_t seed) {
  std::array<std::uint32_t, 4> pool{static_cast<std::uint32_t>(seed), static_cast<std::uint32_t>(seed >> 32)};
  RollingHash inward{0x43b0d7e5, 0x931e8875};
  for (std::uint32_t& word : pool) word = inward(word);
  for (const std::uint32_t& source : pool) {
    for (std::uint32_t& word : pool) {
      if (&word == &source) continue;
      word = 0xca01f9dd * word - 0x4973f715 * inward(source);
      word ^= word >> 16;
    }
  }
  RollingHash outward{0x8b51f9dd, 0x58f38ded};
  std::array<std::uint64_t, 4> state{};
  for (std::size_t i = 0; i < 2 * state.size(); ++i) {
    state[i / 2] |= std::uint64_t{outward(pool[i % pool.size()])} << (i % 2 * 32);
  }
  return state;
}

/// PCG XSL RR 128/64. Each step gives two draws, the low half first.
class Pcg64 {
 public:
  explicit Pcg64(const std::array<std::uint64_t, 4>& seed)
      : increment_(joined(seed[2], seed[3]) << 1 | 1), state_(increment_ + joined(seed[0], seed[1])) {
    step();
  }

  std::uint32_t operator()() {
    has_high_half_ = !has_high_half_;
    if (!has_high_half_) return output() >> 32;
    step();
    return static_cast<std::uint32_t>(output());
  }

 private:
  static constexpr Wide joined(std::uint64_t high, std::uint64_t low) { return Wide{high} << 64 | low; }
  void step() { state_ = state_ * joined(0x2360ed051fc65da4, 0x4385df649fccf645) + increment_; }
  std::uint64_t output() const {
    return std::rotr(static_cast<std::uint64_t>(state_ >> 64 ^ state_), static_cast<int>(state_ >> 122));
  }

  Wide increment_;
  Wide state_;
  bool has_high_half_ = false;
};

}  // namespace

std::vector<std::uint32_t> numpy_permutation(std::int64_t count, std::uint64_t seed) {
  std::vector<std::uint32_t> values(count);
  std::iota(values.begin(), values.end(), 0U);
  Pcg64 generator(expand_seed(seed));
  numpy_shuffle(std::span(values), generator);
  return values;
}

}  // namespace keel
