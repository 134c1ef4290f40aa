#include "base/open_files.h"

#include <sys/resource.h>

#include <utility>

namespace keel {

bool allow_descriptor(int descriptor) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return true;
  if (limit.rlim_cur < limit.rlim_max && std::cmp_greater_equal(descriptor, limit.rlim_cur / 2)) {
    const rlimit raised{limit.rlim_max, limit.rlim_max};
    if (::setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  }
  return std::cmp_less(descriptor, limit.rlim_cur);
}

Error too_many_open_files(const fs::path& path) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return failure(
      "cannot open {}: too many open files, as the hard limit is {} and each data source takes a few. Raise that limit "
      "(`ulimit -Hn`), or give many files as one source, by a folder or a glob.",
      path.string(), limit.rlim_max);
}

}  // namespace keel
