#pragma once

#include "base/error.h"
#include "base/files.h"

// The limit on a process's open files. Its soft value is often 1,024, far below what the system allows.
namespace keel {

/// Raises the soft limit well before descriptors reach it. False if the hard limit leaves no room for this one.
bool allow_descriptor(int descriptor);

[[nodiscard]] Error too_many_open_files(const fs::path& path);

}  // namespace keel
