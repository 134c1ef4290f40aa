#include "base/io/line_reader.h"

#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace keel {

std::vector<std::string> LineReader::read() {
  constexpr std::size_t block = 256 << 10;
  const std::size_t known = unfinished_.size();
  unfinished_.resize(known + block);
  const ssize_t got = ::read(descriptor_, unfinished_.data() + known, block);
  if (got < 0 && errno != EINTR && errno != EAGAIN)
    throw failure("cannot read the input: {}.", std::generic_category().message(errno));
  unfinished_.resize(known + std::max<ssize_t>(got, 0));
  at_end_ = got == 0;

  std::vector<std::string> lines;
  std::size_t start = 0;
  for (std::size_t end = unfinished_.find('\n', known); end != std::string::npos; end = unfinished_.find('\n', start)) {
    lines.push_back(unfinished_.substr(start, end - start));
    start = end + 1;
  }
  unfinished_.erase(0, start);
  if (at_end_ && !unfinished_.empty()) lines.push_back(std::exchange(unfinished_, {}));
  return lines;
}

}  // namespace keel
