#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "hub/repository_id.h"

namespace keel {

/// Whether the text can name a file in a folder without leading anywhere else.
bool is_plain_name(std::string_view name);
/// Whether the text is plain names joined by "/".
bool is_plain_path(std::string_view path);

/// One repository's part of the Hugging Face cache. Commits, etags and file names come from a server, so every path
/// is made here, from checked parts.
class HubCache {
 public:
  HubCache(const fs::path& cache_folder, const RepositoryId& id);

  /// The commit that the revision last stood for.
  std::optional<std::string> commit_of(const std::string& revision) const;
  void set_commit(const std::string& revision, const std::string& commit) const;

  fs::path snapshot(const std::string& commit) const;
  bool has(const std::string& commit, const std::string& file) const;
  bool known_absent(const std::string& commit, const std::string& file) const;
  void mark_absent(const std::string& commit, const std::string& file) const;
  /// A file is pending from when its download starts or fails until it is there, so that a later run with no hub does
  /// not take it for one that does not exist.
  bool is_pending(const std::string& commit, const std::string& file) const;
  void set_pending(const std::string& commit, const std::string& file, bool is_pending) const;

  /// The paths of all the commit's files, if keel or huggingface_hub has listed them.
  std::optional<std::vector<std::string>> tree(const std::string& commit) const;
  void set_tree(const std::string& commit, const std::vector<TreeEntry>& entries) const;
  /// The paths of those in the snapshot.
  std::vector<std::string> held_files(const std::string& commit) const;

  /// Waits for the lock that huggingface_hub also takes to write this blob.
  File lock_blob(const std::string& etag) const;
  fs::path blob(const std::string& etag) const;
  /// Makes the blob appear in the snapshot as `file`.
  void link(const std::string& commit, const std::string& file, const std::string& etag) const;

 private:
  fs::path pending_marker(const std::string& commit, const std::string& file) const;
  fs::path tree_file(const std::string& commit) const;

  fs::path folder_;
  fs::path locks_;
};

}  // namespace keel
