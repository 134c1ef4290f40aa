#pragma once

#include <cstdint>

// The limit on a process's open files. Its soft value is often 1,024, far below what the system allows.
namespace keel {

/// The hard limit.
std::int64_t most_open_files();

/// Raises the soft limit once descriptors have come halfway to it, so that no library meets it either.
void make_room_beyond(int descriptor);

/// Raises the soft limit for a process to which `ranks` ranks make `connections` in all. Throws if that is not enough.
void allow_connections(int connections, int ranks);

}  // namespace keel
