#pragma once

#include <string>

#include "base/files.h"

namespace keel {

/// A folder that is held open. Its path leads to it whatever becomes of its name, and to nothing once it is removed.
class PinnedFolder {
 public:
  explicit PinnedFolder(fs::path name);
  PinnedFolder(const PinnedFolder&) = delete;
  PinnedFolder& operator=(const PinnedFolder&) = delete;
  ~PinnedFolder();

  /// It means something only to this process.
  const fs::path& path() const { return path_; }
  /// The name that it was opened by, or its new one if it has moved.
  fs::path name() const;
  /// A message with name() in the place of path(), or of another rank's.
  std::string reword(std::string_view message) const;

 private:
  fs::path first_name_;
  int descriptor_;
  fs::path path_;
};

/// Whether `path` leads to the open file.
bool leads_to(const fs::path& path, int descriptor);

}  // namespace keel
