#include "data/side_inputs/file_stamps.h"

#include <sys/stat.h>

#include <atomic>
#include <fstream>
#include <iomanip>
#include <sstream>
#include <utility>
#include <vector>

#include "base/parallel.h"
#include "data/cache/cache_folder.h"

namespace keel {
namespace {

constexpr std::size_t stamps_at_once = 4096;
/// In the place of a size.
constexpr std::int64_t end_mark = -2;

}  // namespace

FileStamp FileStamp::of(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return {path};
  return {path, status.st_size, status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec};
}

StampListWriter::StampListWriter(const fs::path& list) : list_(list), draft_(draft_entry(list)) {}

void StampListWriter::add(const FileStamp& stamp) {
  std::ostringstream line;
  line << stamp.size << ' ' << stamp.modified << ' ' << std::quoted(stamp.path) << '\n';
  unwritten_ += line.str();
  if (unwritten_.size() > 1 << 20) draft_.file().write(std::exchange(unwritten_, {}));
}

void StampListWriter::commit() {
  add({.size = end_mark});
  draft_.file().write(unwritten_);
  draft_.commit(list_);
}

bool files_are_unchanged(const fs::path& list, int threads) {
  std::ifstream lines(list);
  std::vector<FileStamp> stamps;
  std::atomic<bool> are_same = true;
  for (FileStamp stamp; are_same && lines >> stamp.size >> stamp.modified >> std::quoted(stamp.path);) {
    if (stamp.size != end_mark) stamps.push_back(stamp);
    if (stamp.size != end_mark && stamps.size() < stamps_at_once) continue;
    parallel_for_each(std::ssize(stamps), threads, [&](std::int64_t i, int /*worker*/) {
      if (FileStamp::of(stamps[i].path) != stamps[i]) are_same = false;
    });
    stamps.clear();
    if (stamp.size == end_mark) return are_same;
  }
  return false;
}

}  // namespace keel
