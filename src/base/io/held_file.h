#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"

namespace keel {

/// A file that a run reads for as long as it lasts, and that may be renamed or deleted meanwhile. It is read, not
/// mapped: a mapping shows another program's writes in silence, and ends the process with SIGBUS if the file is cut.
/// Once half of the hard limit on open files is taken, it opens the file anew for each read. Threads may share it.
class HeldFile {
 public:
  explicit HeldFile(File file);

  const fs::path& path() const { return path_; }
  std::int64_t size() const { return size_; }
  /// In nanoseconds.
  std::int64_t modified() const { return modified_; }
  /// A digest of the size and of stretches spread evenly over the file, which cover all of a small one.
  const std::string& sampled_digest() const { return sampled_digest_; }

  /// Call `require_unchanged` after the reads and before their result is used.
  void read_at(std::int64_t offset, void* into, std::int64_t count) const;
  template <typename T>
  std::vector<T> array_at(std::int64_t offset, std::int64_t count) const {
    std::vector<T> values(count);
    read_at(offset, values.data(), count * std::int64_t{sizeof(T)});
    return values;
  }

  /// Throws, naming the file, if it has been written to since it was opened.
  void require_unchanged() const;

 private:
  std::string sample(const File& file) const;
  File reopen() const;
  void require_unchanged(const File& file) const;

  fs::path path_;
  std::optional<File> file_;
  std::shared_ptr<void> pin_;  ///< In place of `file_`, a mapping that is never read. It keeps the file's lock.
  std::uint64_t inode_ = 0;
  std::int64_t size_ = 0;
  std::int64_t modified_ = 0;
  mutable std::int64_t status_changed_ = 0;
  std::string sampled_digest_;
};

/// The `hash64` of a file's contents, in flat memory.
std::uint64_t hash64_of_file(const fs::path& path);

}  // namespace keel
