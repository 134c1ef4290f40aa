#include "hub/hub_cache.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/error.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/text.h"

namespace keel {
namespace {

std::string folder_name(const RepositoryId& id) {
  std::string name = fmt::format("{}--", id.kind());
  for (const char c : id.name) name += c == '/' ? "--" : std::string(1, c);
  return name;
}

std::string checked(const std::string& text, bool (*is_safe)(std::string_view), std::string_view role) {
  if (is_safe(text)) return text;
  throw bad_input("`{}` is not a valid {} on the hub. Check the name, the revision and HF_ENDPOINT.", printable(text),
                  role);
}

fs::path in_commit(const fs::path& folder, const std::string& commit, const std::string& file) {
  // The one hidden file that is read: a data set may keep its subsets there.
  const std::string name = file == ".huggingface.yaml" ? file : checked(file, is_plain_path, "file name");
  return folder / checked(commit, is_plain_name, "commit") / name;
}

bool is_file(const fs::path& path) {
  std::error_code unknown;
  return fs::is_regular_file(path, unknown);
}

/// Markers and lists are aids, and a complete cache may be read-only.
void write_if_allowed(const fs::path& path, const std::function<void()>& write) {
  try {
    make_folder(path.parent_path());
    write();
  } catch (const Error&) {
    return;
  }
}

constexpr int tree_format_version = 1;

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

HubCache::HubCache(const fs::path& cache_folder, const RepositoryId& id)
    : folder_(cache_folder / folder_name(id)), locks_(cache_folder / ".locks" / folder_name(id)) {}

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
  write_if_allowed(marker, [&] { File::extend(marker); });
}

fs::path HubCache::pending_marker(const std::string& commit, const std::string& file) const {
  return folder_ / ".keel_pending" / Hasher().add_field(commit).add_field(file).digest();
}

bool HubCache::is_pending(const std::string& commit, const std::string& file) const {
  return is_file(pending_marker(commit, file));
}

void HubCache::set_pending(const std::string& commit, const std::string& file, bool is_pending) const {
  const fs::path marker = pending_marker(commit, file);
  if (std::error_code absent; !is_pending) {
    fs::remove(marker, absent);
  } else {
    write_if_allowed(marker, [&] { File::extend(marker); });
  }
}

fs::path HubCache::tree_file(const std::string& commit) const {
  return folder_ / "trees" / (checked(commit, is_plain_name, "commit") + ".json");
}

std::optional<std::vector<std::string>> HubCache::tree(const std::string& commit) const {
  if (!is_file(tree_file(commit))) return std::nullopt;
  Json tree = Json::parse(read_file(tree_file(commit)), nullptr, false);
  if (!tree.is_object() || tree["format_version"] != tree_format_version || !tree["files"].is_object())
    return std::nullopt;
  std::vector<std::string> paths;
  for (const auto& file : tree["files"].items()) paths.push_back(file.key());
  return paths;
}

void HubCache::set_tree(const std::string& commit, const std::vector<TreeEntry>& entries) const {
  Json files = Json::object();
  for (const TreeEntry& entry : entries) {
    Json& file = files[entry.path] = {{"size", entry.size}, {"blob_id", entry.blob_id}};
    if (!entry.lfs_sha256.empty()) file.update({{"lfs_sha256", entry.lfs_sha256}, {"lfs_size", entry.size}});
    if (!entry.xet_hash.empty()) file["xet_hash"] = entry.xet_hash;
  }
  const fs::path path = tree_file(commit);
  write_if_allowed(path, [&] {
    const File lock = lock_blob(commit);
    write_json(path, {{"format_version", tree_format_version}, {"files", files}});
  });
}

std::vector<std::string> HubCache::held_files(const std::string& commit) const {
  std::vector<std::string> paths;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(snapshot(commit), absent)) {
    if (is_file(entry.path())) paths.push_back(entry.path().lexically_relative(snapshot(commit)));
  }
  return paths;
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
