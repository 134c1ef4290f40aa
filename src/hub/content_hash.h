#pragma once

#include <string>

#include "base/files.h"

namespace keel {

enum class HashKind { sha256, git_blob };

/// In lower-case hexadecimal digits.
std::string content_hash(const File& file, HashKind kind);

}  // namespace keel
