#pragma once

#include <cstdint>

// Counter-based randomness: a draw is a pure function of a key, and a key is a pure function of the
// seed and a logical position. Nothing depends on the order of the draws or on who makes them.
// Stored runs depend on these functions, so they never change.
namespace keel {

/// A bijection in which every input bit affects every output bit (SplitMix64's finaliser).
constexpr std::uint64_t scramble64(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

/// The key for position `index` below `key`; also a uniform 64-bit draw.
constexpr std::uint64_t subkey(std::uint64_t key, std::uint64_t index) {
  return scramble64(scramble64(key) + (index + 1) * 0x9e3779b97f4a7c15ULL);
}

enum class RandomUse : std::uint64_t { initialisation, shuffle, dropout, sampling, transform };

constexpr std::uint64_t root_key(std::uint64_t seed, RandomUse use) {
  return subkey(seed, static_cast<std::uint64_t>(use));
}

/// A draw as a number in [0, 1).
constexpr double unit_interval(std::uint64_t draw) { return static_cast<double>(draw >> 11) * 0x1p-53; }

}  // namespace keel
