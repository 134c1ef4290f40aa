#pragma once

#include "base/files.h"

namespace keel {

/// A file that has no name until it is complete, so that nothing stays behind however the process ends.
class DraftFile {
 public:
  /// `partial` is a name in the folder where it will end up, which it has for a moment on its way there. Its mode is
  /// exactly `mode`, whatever the umask.
  DraftFile(const fs::path& partial, fs::perms mode);

  /// For both writing and reading.
  File& file() { return file_; }
  /// Makes it durable, and gives it its name in place of any file that has it.
  void commit(const fs::path& path);

 private:
  fs::perms mode_;
  File file_;
};

constexpr fs::perms owner_only = fs::perms::owner_read | fs::perms::owner_write;

/// Opens for writing at the end, with exactly this mode if the file is new.
File open_with_mode(const fs::path& path, fs::perms mode);

/// Writes all of `from` at the position of `to`.
void append_file(const File& from, File& to);

}  // namespace keel
