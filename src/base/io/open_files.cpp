#include "base/io/open_files.h"

#include <sys/resource.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/text.h"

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

void allow_connections(int connections, int ranks) {
  constexpr int other_files = 100;
  if (most_open_files() < connections + other_files) {
    throw failure("the connections of {} take {} open files, but the limit is {}. Raise it, as with `ulimit -Hn {}`.",
                  counted(ranks, "rank"), connections + other_files, most_open_files(), 4 * ranks + 1024);
  }
  make_room_beyond(std::numeric_limits<int>::max());
}

}  // namespace keel
