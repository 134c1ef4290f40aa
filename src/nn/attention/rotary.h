#pragma once

#include <string>
#include <vector>

namespace keel {

/// The fields that a config's rotary object may have with that kind of scaling.
std::vector<std::string> rotary_fields(const std::string& kind);

}  // namespace keel
