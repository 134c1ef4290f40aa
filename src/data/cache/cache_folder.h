#pragma once

#include <optional>
#include <span>
#include <string>

#include "base/io/draft_file.h"

// Where cache entries go, who may read them, and how processes agree on them. See docs/reference/token-cache.md.
namespace keel {

/// The folder that a run uses, given `data.cache_dir`.
fs::path choose_cache_folder(const std::optional<std::string>& named);

/// Where in that folder the entries made from these files go: a team gets only what it could read anyway.
fs::path cache_folder_for(const fs::path& folder, std::span<const fs::path> data_files);

/// This user's part of a folder that others use too.
fs::path private_part(const fs::path& folder);

/// The mode of the files in a cache folder.
fs::perms entry_mode(const fs::path& folder);

/// A nameless file for the entry, or for scratch work beside it.
DraftFile draft_entry(const fs::path& entry);

/// Nothing if there is none to read. While the file is open, no run evicts the files of its key.
std::optional<File> open_entry(const fs::path& entry);

/// Waits until no other process is building the entry, and makes its folder.
class BuildLock {
 public:
  explicit BuildLock(const fs::path& entry);
  BuildLock(const BuildLock&) = delete;
  BuildLock& operator=(const BuildLock&) = delete;
  ~BuildLock();

 private:
  File file_;
};

}  // namespace keel
