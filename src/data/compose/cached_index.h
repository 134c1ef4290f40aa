#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "base/io/held_file.h"

namespace keel {

/// Raise it whenever an index changes its layout, or the same key comes to give other contents.
constexpr std::int64_t cached_index_version = 1;

/// A table that one process builds into the cache folder and that all then read.
class CachedIndex {
 public:
  struct Recipe {
    std::string_view kind;              ///< The file's extension, which eviction.cpp must list.
    std::string key;                    ///< A digest of everything that the contents depend on.
    std::optional<std::int64_t> bytes;  ///< Of the contents, if that is known beforehand.
    /// Appends the contents.
    std::function<void(File&)> build;
  };

  /// Builds the entry if it is missing, cut short or of another version. Processes may call it at once.
  CachedIndex(const fs::path& folder, const Recipe& recipe);

  std::int64_t bytes() const;
  /// `count` values from byte `offset`.
  template <typename T>
  std::vector<T> array(std::int64_t offset, std::int64_t count) const {
    if (offset < 0 || count < 0 || offset > bytes() || count > (bytes() - offset) / std::int64_t{sizeof(T)})
      throw damaged();
    std::vector<T> values = file_.array_at<T>(header_bytes + offset, count);
    file_.require_unchanged();
    return values;
  }

  /// For a value that no build can have written.
  [[nodiscard]] Error damaged() const;

 private:
  static constexpr std::int64_t header_bytes = 24;
  static std::optional<HeldFile> open_complete(const fs::path& entry, const Recipe& recipe);
  static HeldFile find_or_build(const fs::path& entry, const Recipe& recipe);

  HeldFile file_;
};

template <typename Array>
std::string_view bytes_of_array(const Array& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(*values.data())};
}

}  // namespace keel
