#include "base/io/draft_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"

namespace keel {
namespace {

File open_nameless(const fs::path& partial, fs::perms mode) {
  ::unlink(partial.c_str());
  File file = open_with_mode(partial, owner_only);
  int nameless = ::open(fs::absolute(partial).parent_path().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
  // Network file systems have no O_TMPFILE. An unlinked file serves there, though it can only be copied to its name.
  if (nameless < 0) nameless = ::open(partial.c_str(), O_RDWR | O_CLOEXEC);
  ::unlink(partial.c_str());
  if (nameless < 0) throw failure("cannot write {}. Check the free space and the permissions there.", partial.string());
  ::dup3(nameless, file.descriptor(), O_CLOEXEC);
  ::close(nameless);
  ::fchmod(file.descriptor(), static_cast<mode_t>(mode));
  return file;
}

}  // namespace

DraftFile::DraftFile(const fs::path& partial, fs::perms mode) : mode_(mode), file_(open_nameless(partial, mode)) {}

void DraftFile::commit(const fs::path& path) {
  const fs::path partial = file_.path();
  // The lock tells whoever clears away partial files that this one is alive.
  ::flock(file_.descriptor(), LOCK_SH);
  file_.sync();
  try {
    const std::string own = fmt::format("/proc/self/fd/{}", file_.descriptor());
    if (::linkat(AT_FDCWD, own.c_str(), AT_FDCWD, partial.c_str(), AT_SYMLINK_FOLLOW) == 0)
      return commit_rename(partial, path);
    ::unlink(partial.c_str());
    File copy = open_with_mode(partial, mode_);
    copy.try_lock();
    append_file(file_, copy);
    copy.sync();
    commit_rename(partial, path);
  } catch (...) {
    ::unlink(partial.c_str());
    throw;
  }
}

File open_with_mode(const fs::path& path, fs::perms mode) {
  // If this fails for another reason than that the file exists, so does `extend`, which says why.
  if (const int fresh = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600); fresh >= 0) {
    ::fchmod(fresh, static_cast<mode_t>(mode));
    ::close(fresh);
  }
  return File::extend(path);
}

void append_file(const File& from, File& to) {
  std::string buffer;
  for (std::int64_t at = 0, size = from.size(); at < size; at += std::ssize(buffer)) {
    buffer.resize(std::min<std::int64_t>(size - at, 1 << 20));
    from.read_at(at, buffer.data(), std::ssize(buffer));
    to.write(buffer);
  }
}

}  // namespace keel
