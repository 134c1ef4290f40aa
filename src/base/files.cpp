#include "base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <limits>
#include <system_error>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/io/open_files.h"

namespace keel {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

Error write_failure(const fs::path& path) {
  return failure("cannot write {}: {}. Check the free space and the permissions there.", path.string(), last_error());
}

int open_descriptor(const fs::path& path, int flags) {
  int descriptor = ::open(path.c_str(), O_CLOEXEC | flags, 0666);
  if (descriptor < 0 && errno == EMFILE) {
    make_room_beyond(std::numeric_limits<int>::max());
    descriptor = ::open(path.c_str(), O_CLOEXEC | flags, 0666);
  }
  if (descriptor < 0 && errno == EMFILE) {
    throw failure("cannot open {}: too many open files, as the hard limit is {}. Raise it with `ulimit -Hn`.",
                  path.string(), most_open_files());
  }
  if (descriptor >= 0) make_room_beyond(descriptor);
  return descriptor;
}

int open_for_writing(const fs::path& path, int flags) {
  const int descriptor = open_descriptor(path, O_WRONLY | O_CREAT | flags);
  if (descriptor < 0) throw write_failure(path);
  return descriptor;
}

/// Makes the name of `path` durable. Not every file system can.
void sync_name(const fs::path& path) {
  const int folder = ::open(fs::absolute(path).parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  const int error = ::fsync(folder) == 0 ? 0 : errno;
  ::close(folder);
  errno = error;
  if (error == EIO || error == ENOSPC || error == EDQUOT) throw write_failure(path);
}

}  // namespace

File File::open(const fs::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int descriptor = open_descriptor(path, O_RDONLY | O_NONBLOCK);
  if (descriptor < 0) throw bad_input("cannot read {}: {}. Check the path.", path.string(), last_error());
  File file(path, descriptor);
  struct stat status{};
  if (::fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
    throw bad_input("cannot read {}: it is {}. Give the path of a file.", path.string(),
                    S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  return file;
}

File File::create(const fs::path& path) { return {path, open_for_writing(path, O_TRUNC)}; }

File File::extend(const fs::path& path) { return {path, open_for_writing(path, O_APPEND)}; }

File::File(File&& other) noexcept : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::int64_t File::size() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) throw failure("cannot examine {}: {}.", path_.string(), last_error());
  return status.st_size;
}

void File::read_at(std::int64_t offset, void* into, std::int64_t count) const {
  for (std::int64_t done = 0; done < count;) {
    const ssize_t got = ::pread(descriptor_, static_cast<char*>(into) + done, count - done, offset + done);
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) throw bad_input("cannot read {}: {}.", path_.string(), last_error());
    if (got == 0) {
      throw bad_input("{} is truncated: it ends before byte {}. Copy or download it again.", path_.string(),
                      offset + count);
    }
    done += got;
  }
}

void File::write(const void* bytes, std::int64_t count) {
  for (std::int64_t done = 0; done < count;) {
    const ssize_t written = ::write(descriptor_, static_cast<const char*>(bytes) + done, count - done);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) throw write_failure(path_);
    done += written;
  }
}

void File::sync() {
  if (::fsync(descriptor_) != 0) throw write_failure(path_);
}

bool File::try_lock() {
  // Some network file systems have no locks; only a lock that is held says no.
  return ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

MappedFile::MappedFile(const fs::path& path) {
  const File file = File::open(path);
  const auto size = static_cast<std::size_t>(file.size());
  if (size == 0) return;
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (address == MAP_FAILED) throw failure("cannot map {}: {}.", path.string(), last_error());
  bytes_ = {static_cast<const char*>(address), size};
}

MappedFile::MappedFile(MappedFile&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}

MappedFile& MappedFile::operator=(MappedFile&& other) noexcept {
  std::swap(bytes_, other.bytes_);
  return *this;
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

std::string read_file(const fs::path& path) {
  const File file = File::open(path);
  std::string contents(file.size(), '\0');
  file.read_at(0, contents.data(), static_cast<std::int64_t>(contents.size()));
  return contents;
}

void write_file_atomically(const fs::path& path, std::string_view contents) {
  const fs::path partial = fmt::format("{}.{}.partial", path.string(), ::getpid());
  try {
    File file = File::create(partial);
    file.write(contents);
    file.sync();
    commit_rename(partial, path);
  } catch (const Error&) {
    ::unlink(partial.c_str());
    throw;
  }
}

void commit_rename(const fs::path& from, const fs::path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) throw write_failure(to);
  sync_name(to);
}

void make_folder(const fs::path& path) {
  std::error_code error;
  std::vector<fs::path> absent;
  for (fs::path part = path; part.has_relative_path() && !fs::exists(part, error); part = part.parent_path())
    absent.push_back(part);
  fs::create_directories(path, error);
  errno = error.value();
  if (errno == ENOSPC || errno == EDQUOT) throw write_failure(path);
  if (error) throw bad_input("cannot create the folder {}: {}. Choose another place.", path.string(), error.message());
  std::ranges::for_each(absent, sync_name);
}

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

fs::path user_cache_folder() {
  if (const auto folder = environment_variable("XDG_CACHE_HOME")) return *folder;
  return fs::path(environment_variable("HOME").value_or(".")) / ".cache";
}

}  // namespace keel
