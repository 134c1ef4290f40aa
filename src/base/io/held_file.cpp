#include "base/io/held_file.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/io/open_files.h"

namespace keel {
namespace {

std::int64_t nanoseconds(const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; }

struct stat status_of(const File& file) {
  struct stat status{};
  if (::fstat(file.descriptor(), &status) == 0) return status;
  throw failure("cannot examine {}: {}.", file.path().string(), std::generic_category().message(errno));
}

}  // namespace

HeldFile::HeldFile(File file) : path_(file.path()) {
  const struct stat status = status_of(file);
  inode_ = status.st_ino;
  size_ = status.st_size;
  modified_ = nanoseconds(status.st_mtim);
  status_changed_ = nanoseconds(status.st_ctim);
  sampled_digest_ = sample(file);
  const bool lets_go = status.st_nlink > 0 && file.descriptor() >= most_open_files() / 2;
  void* page = lets_go ? ::mmap(nullptr, 1, PROT_NONE, MAP_SHARED, file.descriptor(), 0) : MAP_FAILED;
  if (page == MAP_FAILED) {
    file_ = std::move(file);
  } else {
    pin_.reset(page, [](void* address) { ::munmap(address, 1); });
  }
}

File HeldFile::reopen() const {
  if (std::error_code unknown; fs::exists(path_, unknown)) {
    if (File file = File::open(path_); status_of(file).st_ino == inode_) return file;
  }
  throw bad_input(
      "{} was removed or replaced while keel was reading it. Run again. With a higher limit on open files than {} "
      "(`ulimit -Hn`), keel would have held it open.",
      path_.string(), most_open_files());
}

std::string HeldFile::sample(const File& file) const {
  constexpr std::int64_t stretches = 32;
  std::string stretch(std::min<std::int64_t>(size_, 4096), '\0');
  Hasher hasher;
  hasher.add_field(size_);
  for (std::int64_t i = 0; i < stretches; ++i) {
    file.read_at((size_ - std::ssize(stretch)) * i / (stretches - 1), stretch.data(), std::ssize(stretch));
    hasher.add_bytes(stretch);
  }
  return hasher.digest();
}

void HeldFile::read_at(std::int64_t offset, void* into, std::int64_t count) const {
  try {
    file_ ? file_->read_at(offset, into, count) : reopen().read_at(offset, into, count);
  } catch (const Error&) {
    require_unchanged();
    throw;
  }
}

void HeldFile::require_unchanged() const { file_ ? require_unchanged(*file_) : require_unchanged(reopen()); }

void HeldFile::require_unchanged(const File& file) const {
  const struct stat status = status_of(file);
  const std::atomic_ref seen(status_changed_);
  if (status.st_size == size_ && nanoseconds(status.st_mtim) == modified_) {
    // A copy can bring the old time with it, but a mere chmod or link changes the status too.
    if (nanoseconds(status.st_ctim) == seen) return;
    if (sample(file) == sampled_digest_) return seen.store(nanoseconds(status.st_ctim));
  }
  throw bad_input("{} was {} while keel was reading it. Run again once nothing else writes to it.", path().string(),
                  status.st_size < size_ ? "cut short" : "changed");
}

std::uint64_t hash64_of_file(const fs::path& path) {
  const File file = File::open(path);
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
  if (!state) throw std::bad_alloc();
  XXH3_64bits_reset(state.get());
  std::string buffer;
  for (std::int64_t at = 0, size = file.size(); at < size; at += std::ssize(buffer)) {
    buffer.resize(std::min<std::int64_t>(size - at, 1 << 18));
    file.read_at(at, buffer.data(), std::ssize(buffer));
    XXH3_64bits_update(state.get(), buffer.data(), buffer.size());
  }
  return XXH3_64bits_digest(state.get());
}

}  // namespace keel
