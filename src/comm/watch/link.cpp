#include "comm/watch/link.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace keel::watch {
namespace {

constexpr std::size_t longest_backlog = 64 << 10;

}  // namespace

Link::Link(int descriptor) : descriptor_(descriptor) {
  const int on = 1;
  ::setsockopt(descriptor_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
}

Link::~Link() {
  // Closing on unread data would reset the connection, and could lose the last line sent.
  std::vector<std::string> unread;
  receive(unread);
  ::close(descriptor_);
}

void Link::send(std::string_view line) {
  if (unsent_.size() < longest_backlog) unsent_.append(line).push_back('\n');
  const ssize_t sent = ::send(descriptor_, unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
  if (sent > 0) unsent_.erase(0, sent);
}

bool Link::receive(std::vector<std::string>& lines) {
  std::array<char, longest_backlog> block;  // NOLINT(*-member-init): recv fills it
  const ssize_t got = ::recv(descriptor_, block.data(), block.size(), 0);
  if (got <= 0) return got < 0 && (errno == EAGAIN || errno == EINTR);
  unfinished_.append(block.data(), got);
  std::size_t start = 0;
  for (std::size_t end = 0; (end = unfinished_.find('\n', start)) != std::string::npos; start = end + 1)
    lines.push_back(unfinished_.substr(start, end - start));
  unfinished_.erase(0, start);
  return unfinished_.size() < 16 * longest_backlog;
}

int dial(const std::string& address, int port) {
  const addrinfo wanted{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(address.c_str(), std::to_string(port).c_str(), &wanted, &found) != 0) return -1;
  int descriptor = ::socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (descriptor >= 0 && ::connect(descriptor, found->ai_addr, found->ai_addrlen) != 0 && errno != EINPROGRESS) {
    ::close(descriptor);
    descriptor = -1;
  }
  ::freeaddrinfo(found);
  return descriptor;
}

std::string own_host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace keel::watch
