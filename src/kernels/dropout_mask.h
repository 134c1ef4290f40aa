#pragma once

#include <cstdint>

// The dropout mask, which every back end must reproduce bit for bit. It uses only 32-bit lanes, and
// multipliers below 2^31, so that it vectorises and can also be computed in signed 64-bit tensors.
namespace keel::dropout_mask {

constexpr std::uint32_t first_multiplier = 0x21f0aaad;
constexpr std::uint32_t second_multiplier = 0x735a2d97;
constexpr std::uint32_t column_step = 0x61c88647;

constexpr std::uint32_t scramble(std::uint32_t x) {
  x = (x ^ (x >> 16)) * first_multiplier;
  x = (x ^ (x >> 15)) * second_multiplier;
  return x ^ (x >> 15);
}

/// Attention gives every head a site of its own.
constexpr std::uint32_t head_site(std::uint32_t site, std::uint32_t head) { return scramble(site + head); }

constexpr std::uint32_t row_seed(std::uint32_t row_key, std::uint32_t site) { return scramble(row_key ^ site); }

/// `rate` is in [0, 1).
constexpr std::uint32_t threshold(double rate) { return static_cast<std::uint32_t>(rate * 0x1p32); }

constexpr bool keeps(std::uint32_t seed, std::uint32_t column, std::uint32_t least) {
  return scramble(seed + column * column_step) >= least;
}

}  // namespace keel::dropout_mask
