#include "data/cache/eviction.h"

#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <map>
#include <memory>
#include <vector>

#include "base/text.h"
#include "data/cache/cache_folder.h"

namespace keel {
namespace {

constexpr std::size_t key_digits = 32;
constexpr auto entry_kinds = std::to_array<std::string_view>(
    {"tokens", "audit", "media", "lock", "survey", "order", "blend", "draw", "sides", "leaks"});
/// Where a file system has no locks, only age shows that nobody uses a file.
constexpr std::chrono::days longest_run{30};
constexpr std::chrono::days recently{7};

struct CacheFile {
  fs::path path;
  struct stat status{};

  bool is_leftover() const { return path.extension() == ".partial" || path.extension() == ".lock"; }
};

/// The files of one key.
struct CacheEntry {
  std::vector<CacheFile> files;
  std::int64_t bytes = 0;
  std::chrono::nanoseconds last_use{};

  std::chrono::nanoseconds idle_time() const { return std::chrono::system_clock::now().time_since_epoch() - last_use; }
};

/// KEY.KIND, or KEY.KIND.*.partial. The folder may hold other programs' files too.
bool is_cache_name(std::string_view name) {
  if (name.find_first_not_of("0123456789abcdef") != key_digits || name[key_digits] != '.') return false;
  name.remove_prefix(key_digits + 1);
  return std::ranges::count(entry_kinds, name.ends_with(".partial") ? name.substr(0, name.find('.')) : name) > 0;
}

std::vector<CacheEntry> list_entries(const fs::path& folder) {
  std::map<fs::path, CacheEntry> by_key;
  for (const fs::path& part : {folder, private_part(folder)}) {
    std::error_code error;
    for (fs::directory_iterator next(part, error); !error && next != fs::end(next); next.increment(error)) {
      const std::string name = next->path().filename();
      CacheFile file{next->path()};
      if (!is_cache_name(name) || ::lstat(file.path.c_str(), &file.status) != 0 || !S_ISREG(file.status.st_mode))
        continue;
      CacheEntry& entry = by_key[part / name.substr(0, key_digits)];
      entry.bytes += file.status.st_size;
      for (const timespec& time : {file.status.st_atim, file.status.st_mtim}) {
        entry.last_use =
            std::max(entry.last_use, std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec));
      }
      entry.files.push_back(std::move(file));
    }
  }
  std::vector<CacheEntry> entries;
  entries.reserve(by_key.size());
  for (auto& [key, entry] : by_key) entries.push_back(std::move(entry));
  return entries;
}

/// Removes the entry's leftovers, or all its files, unless a process holds any of them. Returns the bytes freed.
std::int64_t remove_unless_held(const CacheEntry& entry, bool only_leftovers) {
  const bool is_ancient = entry.idle_time() > longest_run;
  std::vector<std::unique_ptr<std::FILE, int (*)(std::FILE*)>> locks;
  for (const CacheFile& file : entry.files) {
    // NFS locks only what is open for writing. Nothing is created, as the file may have just gone.
    std::FILE* stream = std::fopen(file.path.c_str(), "r+e");
    if (stream == nullptr) return 0;
    locks.emplace_back(stream, std::fclose);
    if (::flock(::fileno(stream), LOCK_EX | LOCK_NB) != 0 && (errno == EWOULDBLOCK || !is_ancient)) return 0;
  }
  std::int64_t freed = 0;
  for (const CacheFile& file : entry.files) {
    if ((!only_leftovers || file.is_leftover()) && ::unlink(file.path.c_str()) == 0) freed += file.status.st_size;
  }
  return freed;
}

}  // namespace

std::int64_t tidy_cache(const fs::path& folder) {
  std::int64_t bytes = 0;
  for (const CacheEntry& entry : list_entries(folder)) {
    const auto allowed = static_cast<mode_t>(entry_mode(entry.files.front().path.parent_path()));
    for (const CacheFile& file : entry.files) {
      if (file.status.st_uid == ::geteuid() && (file.status.st_mode & ACCESSPERMS & ~allowed) != 0)
        ::chmod(file.path.c_str(), file.status.st_mode & allowed);
    }
    bytes += entry.bytes;
    if (std::ranges::any_of(entry.files, &CacheFile::is_leftover)) bytes -= remove_unless_held(entry, true);
  }
  return bytes;
}

void trim_cache(const fs::path& folder, std::int64_t limit, std::int64_t bytes_before, Reporter& reporter) {
  std::vector<CacheEntry> entries = list_entries(folder);
  std::ranges::sort(entries, {}, &CacheEntry::last_use);
  std::int64_t bytes = 0;
  for (const CacheEntry& entry : entries) bytes += entry.bytes;
  if (bytes <= bytes_before) return;
  std::int64_t recent_allowance = 2 * (bytes - bytes_before);
  std::int64_t freed = 0;
  for (const CacheEntry& entry : entries) {
    if (bytes - freed <= limit) break;
    const bool is_recent = entry.idle_time() < recently;
    if (is_recent && entry.bytes > recent_allowance) continue;
    const std::int64_t removed = remove_unless_held(entry, false);
    freed += removed;
    if (is_recent) recent_allowance -= removed;
  }
  if (freed == 0) return;
  reporter.note(
      fmt::format("Removed {} of the least recently used entries from the token cache {}, as data.cache_limit is {}",
                  format_bytes(freed), folder.string(), format_bytes(limit)));
}

}  // namespace keel
