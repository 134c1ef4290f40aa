#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace keel {

namespace fs = std::filesystem;

/// An open file. Failing to open or read is bad input; failing to write is a failure.
class File {
 public:
  static File open(const fs::path& path);
  /// Opens for writing, empty.
  static File create(const fs::path& path);
  /// Opens for writing at the end, creating the file if need be.
  static File extend(const fs::path& path);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  const fs::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  std::int64_t size() const;

  /// Reads exactly `count` bytes. Threads may call it at once.
  void read_at(std::int64_t offset, void* into, std::int64_t count) const;
  void write(const void* bytes, std::int64_t count);
  void write(std::string_view bytes) { write(bytes.data(), static_cast<std::int64_t>(bytes.size())); }
  /// Returns once the contents are on the disk.
  void sync();
  /// Takes the file's advisory lock, which lasts until the file closes. False if another holds it.
  bool try_lock();

 private:
  File(fs::path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}

  fs::path path_;
  int descriptor_;
};

/// A whole file mapped for reading.
class MappedFile {
 public:
  explicit MappedFile(const fs::path& path);
  MappedFile(MappedFile&& other) noexcept;
  MappedFile& operator=(MappedFile&& other) noexcept;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

std::string read_file(const fs::path& path);

/// Readers see the old contents or the new, whole, even after a crash.
void write_file_atomically(const fs::path& path, std::string_view contents);

/// Renames a file or folder and makes the rename durable.
void commit_rename(const fs::path& from, const fs::path& to);

/// Creates the folder and its parents.
void make_folder(const fs::path& path);

/// The variable's value, unless it is unset or empty.
std::optional<std::string> environment_variable(const char* name);

/// $XDG_CACHE_HOME, or ~/.cache.
fs::path user_cache_folder();

}  // namespace keel
