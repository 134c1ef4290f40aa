#include "data/cache/cache_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>

#include "data/place.h"

namespace keel {
namespace {

/// All zeros if there is no such file.
struct stat examine_path(const fs::path& path) {
  struct stat status{};
  ::stat(path.c_str(), &status);
  return status;
}

/// As `chmod g+ws` leaves it.
bool is_for_a_team(const fs::path& folder) {
  constexpr mode_t marks = S_ISGID | S_IWGRP;
  return (examine_path(folder).st_mode & marks) == marks;
}

void make_private_folder(fs::path folder) {
  folder = (fs::absolute(folder) / ".").parent_path();
  if (std::error_code unknown; fs::is_directory(folder, unknown)) return;
  make_folder(folder.parent_path());
  ::mkdir(folder.c_str(), 0700);
  make_folder(folder);  // For its message.
}

File wait_for_lock(const fs::path& path) {
  make_private_folder(path.parent_path());
  for (;;) {
    File lock = open_with_mode(path, entry_mode(path.parent_path()));
    while (!lock.try_lock()) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    // Its last holder has removed it, and a newcomer may hold the next.
    struct stat own{};
    if (::fstat(lock.descriptor(), &own) == 0 && own.st_ino == examine_path(path).st_ino) return lock;
  }
}

}  // namespace

fs::path choose_cache_folder(const std::optional<std::string>& named) {
  if (!named) {
    fs::path folder = user_cache_folder() / "keel" / "tokens";
    for (const fs::path& own : {folder.parent_path(), folder}) {
      // A run that caches nothing needs no folder, and any other will say what is wrong.
      std::error_code unknown;
      if (complaint_of([&] { make_private_folder(own); }).empty() && !fs::is_symlink(own, unknown))
        ::chmod(own.c_str(), 0700);
    }
    return folder;
  }
  const bool is_anothers = ::access(named->c_str(), W_OK) == 0 && examine_path(*named).st_uid != ::geteuid();
  return is_anothers && !is_for_a_team(*named) ? private_part(*named) : fs::path(*named);
}

fs::path cache_folder_for(const fs::path& folder, std::span<const fs::path> data_files) {
  const auto team_reads = [team = examine_path(folder).st_gid](const fs::path& file) {
    const struct stat status = examine_path(file);
    return (status.st_mode & (status.st_gid == team ? S_IRGRP : S_IROTH)) != 0;
  };
  return !is_for_a_team(folder) || std::ranges::all_of(data_files, team_reads) ? folder : private_part(folder);
}

fs::path private_part(const fs::path& folder) { return folder / fmt::format("user-{}", ::geteuid()); }

fs::perms entry_mode(const fs::path& folder) {
  return is_for_a_team(folder) ? owner_only | fs::perms::group_read | fs::perms::group_write : owner_only;
}

DraftFile draft_entry(const fs::path& entry) {
  make_private_folder(entry.parent_path());
  // Unique across machines too, since some shared file systems have no locks.
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  return {fmt::format("{}.{}-{:x}.partial", entry.string(), ::gettid(), now), entry_mode(entry.parent_path())};
}

std::optional<File> open_entry(const fs::path& entry) {
  std::optional<File> file;
  if (!complaint_of([&] { file = File::open(entry); }).empty()) return std::nullopt;
  ::flock(file->descriptor(), LOCK_SH);
  // Eviction goes by the time of access, which many mounts would not keep by themselves.
  const std::array<timespec, 2> times{{{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}}};
  ::futimens(file->descriptor(), times.data());
  return file;
}

BuildLock::BuildLock(const fs::path& entry) : file_(wait_for_lock(fs::path(entry).replace_extension(".lock"))) {}

BuildLock::~BuildLock() { ::unlink(file_.path().c_str()); }

}  // namespace keel
