#pragma once

#include <string>

#include "base/io/draft_file.h"

// A token cache entry depends on the files that its records name. A list beside it tells whether they have changed.
namespace keel {

struct FileStamp {
  static FileStamp of(const fs::path& path);
  bool operator==(const FileStamp&) const = default;

  std::string path;
  std::int64_t size = -1;  ///< If it is missing.
  std::int64_t modified = 0;
};

class StampListWriter {
 public:
  explicit StampListWriter(const fs::path& list);

  void add(const FileStamp& stamp);
  void commit();

 private:
  fs::path list_;
  DraftFile draft_;
  std::string unwritten_;
};

/// False also if there is no whole list.
bool files_are_unchanged(const fs::path& list, int threads);

}  // namespace keel
