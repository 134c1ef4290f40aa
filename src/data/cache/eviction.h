#pragma once

#include <cstdint>

#include "base/files.h"

// The upkeep of a cache folder. It touches only files that keel named, and none of a key that a process has open.
namespace keel {

/// Removes what killed processes left, and closes this user's entries to those who should not read them.
void tidy_cache(const fs::path& folder);

/// Removes entries, the least recently used first, until the rest take at most `limit` bytes or are all in use.
void trim_cache(const fs::path& folder, std::int64_t limit);

}  // namespace keel
