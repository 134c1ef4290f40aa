#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"

namespace keel {

/// Raise it whenever an index changes its layout, or the same key comes to give other contents.
constexpr std::int64_t cached_index_version = 1;

/// A table that one process builds into the cache folder and that all then map.
class CachedIndex {
 public:
  struct Recipe {
    std::string_view kind;  ///< The file's extension.
    std::string key;        ///< A digest of everything that the contents depend on.
    std::int64_t bytes = 0;
    /// Appends exactly `bytes` bytes.
    std::function<void(File&)> build;
  };

  /// Builds the entry if it is missing, cut short or of another version. Processes may call it at once.
  CachedIndex(const fs::path& folder, const Recipe& recipe);

  /// `count` values from byte `offset`, which must be aligned for them.
  template <typename T>
  std::span<const T> array(std::int64_t offset, std::int64_t count) const {
    return {reinterpret_cast<const T*>(contents().data() + offset), static_cast<std::size_t>(count)};
  }

  /// For a value that no build can have written.
  [[nodiscard]] Error damaged() const;

 private:
  std::string_view contents() const;

  fs::path path_;
  MappedFile mapping_;
};

template <typename Array>
std::string_view bytes_of_array(const Array& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(*values.data())};
}

}  // namespace keel
