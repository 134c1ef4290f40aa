#include "hub/hub_cache.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/error.h"
#include "base/text.h"

namespace keel {
namespace {

std::string folder_name(const std::string& model) {
  std::string name = "models--";
  for (const char c : model) name += c == '/' ? "--" : std::string(1, c);
  return name;
}

std::string checked(const std::string& text, bool (*is_safe)(std::string_view), std::string_view role) {
  if (is_safe(text)) return text;
  throw bad_input("`{}` is not a valid {} on the hub. Check model.path, model.revision and HF_ENDPOINT.",
                  printable(text), role);
}

fs::path in_commit(const fs::path& folder, const std::string& commit, const std::string& file) {
  return folder / checked(commit, is_plain_name, "commit") / checked(file, is_plain_path, "file name");
}

bool is_file(const fs::path& path) {
  std::error_code unknown;
  return fs::is_regular_file(path, unknown);
}

}  // namespace

bool is_plain_name(std::string_view name) {
  constexpr std::size_t longest = 200;
  const auto is_plain = [](unsigned char c) { return c >= ' ' && c != 0x7F && c != '/' && c != '\\'; };
  return !name.empty() && name.size() <= longest && name[0] != '.' && std::ranges::all_of(name, is_plain);
}

bool is_plain_path(std::string_view path) {
  for (std::size_t slash = path.find('/'); slash != std::string_view::npos; slash = path.find('/')) {
    if (!is_plain_name(path.substr(0, slash))) return false;
    path.remove_prefix(slash + 1);
  }
  return is_plain_name(path);
}

HubCache::HubCache(const fs::path& cache_folder, const std::string& model)
    : folder_(cache_folder / folder_name(model)), locks_(cache_folder / ".locks" / folder_name(model)) {}

std::optional<std::string> HubCache::commit_of(const std::string& revision) const {
  const fs::path ref = folder_ / "refs" / checked(revision, is_plain_path, "revision");
  if (revision.size() == 40 && revision.find_first_not_of("0123456789abcdef") == std::string::npos) return revision;
  if (!is_file(ref)) return std::nullopt;
  std::string commit = read_file(ref);
  commit.erase(commit.find_last_not_of(" \r\n") + 1);
  return is_plain_name(commit) ? std::optional(commit) : std::nullopt;
}

void HubCache::set_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;
  // Ranks on different machines can share a process id, and so a temporary name.
  const File lock = lock_blob(commit);
  const fs::path ref = folder_ / "refs" / revision;
  make_folder(ref.parent_path());
  write_file_atomically(ref, commit);
}

fs::path HubCache::snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / checked(commit, is_plain_name, "commit");
}

bool HubCache::has(const std::string& commit, const std::string& file) const {
  return is_file(in_commit(folder_ / "snapshots", commit, file));
}

bool HubCache::known_absent(const std::string& commit, const std::string& file) const {
  return is_file(in_commit(folder_ / ".no_exist", commit, file));
}

void HubCache::mark_absent(const std::string& commit, const std::string& file) const {
  const fs::path marker = in_commit(folder_ / ".no_exist", commit, file);
  try {
    make_folder(marker.parent_path());
    File::extend(marker);
  } catch (const Error&) {
    // The marker only saves a request, and a complete cache may be read-only.
    return;
  }
}

File HubCache::lock_blob(const std::string& etag) const {
  const fs::path path = locks_ / (checked(etag, is_plain_name, "etag") + ".lock");
  make_folder(locks_);
  File lock = File::extend(path);
  while (!lock.try_lock()) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  return lock;
}

fs::path HubCache::blob(const std::string& etag) const {
  return folder_ / "blobs" / checked(etag, is_plain_name, "etag");
}

void HubCache::link(const std::string& commit, const std::string& file, const std::string& etag) const {
  if (has(commit, file)) return;
  const fs::path pointer = in_commit(folder_ / "snapshots", commit, file);
  make_folder(pointer.parent_path());
  std::error_code error;
  fs::remove(pointer, error);  // A link whose blob was deleted.
  fs::create_symlink(blob(etag).lexically_relative(pointer.parent_path()), pointer, error);
  // On a file system without links, huggingface_hub also keeps the file itself in the snapshot.
  if (error && !has(commit, file)) commit_rename(blob(etag), pointer);
}

}  // namespace keel
