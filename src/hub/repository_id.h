#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace keel {

struct RepositoryId {
  std::string name;
  bool is_dataset = false;

  /// As the hub's addresses and the cache's folders spell it.
  std::string_view kind() const { return is_dataset ? "datasets" : "models"; }
};

/// A file in the hub's list of a commit.
struct TreeEntry {
  std::string path;
  std::int64_t size = 0;
  std::string blob_id;
  std::string lfs_sha256;  ///< Empty unless Git LFS holds the file.
  std::string xet_hash;
};

}  // namespace keel
