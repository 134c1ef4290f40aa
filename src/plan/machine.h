#pragma once

#include <cstdint>
#include <string>

#include "base/files.h"

namespace keel {

/// An amount of memory, and whose it is: "memory.limit", or "this machine's free memory".
struct Allowance {
  std::int64_t bytes = 0;
  std::string source;
};

/// What new work can have without swapping: the least of the system's figure and those of this process's cgroups.
/// Files that the kernel caches count as free. Tests give another `root`.
Allowance free_host_memory(const fs::path& root = "/");

/// What this process has taken from that.
std::int64_t own_host_memory();

/// The free space on the file system that holds `path`, or would hold it.
std::int64_t free_disk_space(const fs::path& path);
bool share_a_disk(const fs::path& a, const fs::path& b);

}  // namespace keel
