#include "hub/partial_file.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <random>
#include <vector>

#include "base/error.h"
#include "hub/content_hash.h"

namespace keel {
namespace {

/// The hub's etag is the SHA-256 of a file in Git LFS, and git's name for any other.
std::optional<HashKind> hash_that_names(const fs::path& blob) {
  const std::string etag = blob.filename();
  if (etag.find_first_not_of("0123456789abcdef") != std::string::npos) return std::nullopt;
  if (etag.size() == 64) return HashKind::sha256;
  return etag.size() == 40 ? std::optional(HashKind::git_blob) : std::nullopt;
}

/// Largest first. huggingface_hub's own private files are left to it.
std::vector<fs::path> leftovers_of(const fs::path& blob) {
  const std::string etag = blob.filename();
  std::vector<std::pair<std::uintmax_t, fs::path>> found;
  std::error_code gone;
  for (const fs::directory_entry& entry : fs::directory_iterator(blob.parent_path(), gone)) {
    const std::string name = entry.path().filename();
    if (name != etag + ".incomplete" && !name.starts_with(etag + ".keel-")) continue;
    const std::uintmax_t size = entry.file_size(gone);
    if (!gone) found.emplace_back(size, entry.path());
  }
  std::ranges::sort(found, std::greater());
  std::vector<fs::path> paths;
  paths.reserve(found.size());
  for (const auto& one : found) paths.push_back(one.second);
  return paths;
}

bool is_abandoned(const fs::path& leftover) {
  std::error_code gone;
  return fs::last_write_time(leftover, gone) + std::chrono::minutes(2) < fs::file_time_type::clock::now();
}

File start_partial(const fs::path& blob) {
  make_folder(blob.parent_path());
  std::random_device random;
  const fs::path own = fmt::format("{}.keel-{:08x}{:08x}.incomplete", blob.string(), random(), random());
  // Whatever fails here only costs the bytes that were held.
  std::error_code lost;
  bool wants_start = hash_that_names(blob).has_value();
  for (const fs::path& leftover : leftovers_of(blob)) {
    if (!is_abandoned(leftover)) {
      if (wants_start) fs::copy_file(leftover, own, lost);
    } else if (wants_start) {
      fs::rename(leftover, own, lost);
    } else {
      fs::remove(leftover, lost);
    }
    wants_start = false;
  }
  fs::last_write_time(own, fs::file_time_type::clock::now(), lost);
  return File::extend(own);
}

}  // namespace

PartialFile::PartialFile(fs::path blob)
    : blob_(std::move(blob)), writer_(start_partial(blob_)), reader_(File::open(writer_.path())) {}

void PartialFile::discard_contents() {
  if (::ftruncate(writer_.descriptor(), 0) != 0) throw failure("cannot empty {}. Delete it.", writer_.path().string());
}

bool PartialFile::is_intact() const {
  const std::optional<HashKind> kind = hash_that_names(blob_);
  return !kind || content_hash(reader_, *kind) == blob_.filename();
}

void PartialFile::commit() {
  std::error_code unknown;
  try {
    writer_.sync();
    commit_rename(writer_.path(), blob_);
  } catch (const Error&) {
    // Another process finished first, and removed this file.
    if (fs::exists(writer_.path(), unknown) || !fs::exists(blob_, unknown)) throw;
  }
  for (const fs::path& leftover : leftovers_of(blob_)) fs::remove(leftover, unknown);
}

}  // namespace keel
