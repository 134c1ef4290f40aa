#pragma once

#include <cstdint>
#include <string>

namespace keel::fuzz {

/// The input after a few edits, which the seed decides. Most change a whole value, so that they get past the syntax.
std::string mutated(std::string input, std::uint64_t seed);

}  // namespace keel::fuzz
