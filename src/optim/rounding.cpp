#include "optim/rounding.h"

#include "base/hash.h"
#include "base/random.h"

namespace keel {

std::uint64_t rounding_key(std::uint64_t seed, std::int64_t count, const std::string& name, const std::string& slot) {
  return subkey(subkey(subkey(seed, hash64("rounding " + slot)), hash64(name)), count);
}

}  // namespace keel
