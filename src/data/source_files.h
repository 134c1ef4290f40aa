#pragma once

#include <string>
#include <vector>

#include "base/files.h"
#include "base/reporter.h"

namespace keel {

/// The files that a path names: itself, those under a folder, or those that match a glob, sorted by name. Hidden
/// files and those that are plainly not data are passed over, with a note. It throws if none is left.
std::vector<fs::path> list_data_files(const std::string& path, Reporter& reporter);

}  // namespace keel
