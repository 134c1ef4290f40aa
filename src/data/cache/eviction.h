#pragma once

#include <cstdint>

#include "base/files.h"
#include "base/reporter.h"

// The upkeep of a cache folder. It touches only files that keel named, and none of a key that a process has open.
namespace keel {

/// Removes what killed processes left, and closes this user's entries to those who should not read them. Returns the
/// bytes that the folder then holds.
std::int64_t tidy_cache(const fs::path& folder);

/// If the folder has grown beyond `limit` from `bytes_before`, removes entries, the least recently used first. Of those
/// used in the last few days it removes at most twice that growth, so a small run cannot cost a stopped one its hours.
void trim_cache(const fs::path& folder, std::int64_t limit, std::int64_t bytes_before, Reporter& reporter);

}  // namespace keel
