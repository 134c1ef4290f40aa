#pragma once

#include <cstdint>
#include <string>

// Stochastic rounding keeps on average the changes that are too small for a 16-bit number. Stored runs depend on its
// keys, so they never change.
namespace keel {

/// For one slot of the tensor `name`, in update number `count`.
std::uint64_t rounding_key(std::uint64_t seed, std::int64_t count, const std::string& name, const std::string& slot);

}  // namespace keel
