#pragma once

#include <string>
#include <vector>

#include "base/files.h"

// A manifest's outline is its text without the list of shards. It has a checksum of its own, and the list has lines of
// one length, so that a rank reads no more in a larger run. docs/reference/checkpoints.md describes it.
namespace keel {

/// Puts `entries` into the empty list of shards in `members`, which is an indented manifest after its first line.
std::string with_shard_list(const std::string& members, const std::vector<std::string>& entries);

class ManifestOutline {
 public:
  /// Throws an Error if the manifest has no outline, or one that does not match its checksum.
  explicit ManifestOutline(const fs::path& manifest);

  /// A JSON object, whose list of shards is empty.
  const std::string& text() const { return text_; }
  std::int64_t shards() const { return shards_; }
  /// A JSON object, which the outline's checksum does not cover.
  std::string entry(std::int64_t shard) const;

 private:
  std::string read(std::int64_t begin, std::int64_t end) const;

  File file_;
  std::string text_;
  std::int64_t shards_ = 0;
  std::int64_t list_begin_ = 0;
  std::int64_t line_bytes_ = 0;
};

}  // namespace keel
