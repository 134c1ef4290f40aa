#pragma once

#include <string>
#include <vector>

#include "base/files.h"

namespace keel {

struct LocalFiles {
  std::vector<fs::path> data;         ///< Sorted.
  std::vector<fs::path> passed_over;  ///< Files, and folders that were not entered.
};

bool is_glob(const std::string& text);

/// The files of known kinds in a folder and its subfolders.
LocalFiles files_in_folder(const fs::path& folder);

/// "**" stands for any number of folders. Files of unknown kinds are data only if the glob matches no others.
LocalFiles files_matching(const fs::path& glob);

}  // namespace keel
