#pragma once

#include <string>

#include "base/files.h"

namespace keel {

/// The keel that a plug-in was built for. It is read from the file, as loading one that is for another could run
/// mismatched code, or fail on some obscure symbol. Refuses a file that is no plug-in.
std::string read_stamp(const fs::path& library);

}  // namespace keel
