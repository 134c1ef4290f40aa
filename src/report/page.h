#pragma once

#include <string>
#include <vector>

#include "base/files.h"

namespace keel {

/// `keel report`: one self-contained HTML page on the runs in these output folders.
std::string render_report(const std::vector<fs::path>& folders);

}  // namespace keel
