#pragma once

#include "base/files.h"

namespace keel {

/// A blob while it is downloaded. Its name is this process's own, since on Lustre and some NFS mounts a lock holds
/// nobody back, and two writers would append to one file.
class PartialFile {
 public:
  /// Starts from the most that an earlier download left, if the blob's name is a hash that can vouch for it.
  explicit PartialFile(fs::path blob);

  std::int64_t size() const { return writer_.size(); }
  void append(std::string_view bytes) { writer_.write(bytes); }
  void discard_contents();
  /// Whether the contents have the hash that names the blob. True if that name is no hash.
  bool is_intact() const;
  /// Renames it to the blob, and removes what earlier downloads left.
  void commit();

 private:
  fs::path blob_;
  File writer_;
  File reader_;
};

}  // namespace keel
