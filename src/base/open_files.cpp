#include "base/open_files.h"

#include <sys/resource.h>

#include <algorithm>
#include <limits>
#include <utility>

namespace keel {

std::int64_t most_open_files() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<std::int64_t>(std::min<rlim_t>(limit.rlim_max, std::numeric_limits<int>::max()));
}

void make_room_beyond(int descriptor) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_cur == limit.rlim_max || std::cmp_less(descriptor, limit.rlim_cur / 2)) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace keel
