#include "comm/listener.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace keel {
namespace {

void set_option(int descriptor, int level, int name, int value) {
  ::setsockopt(descriptor, level, name, &value, sizeof(value));
}

/// Returns the descriptor, or -1, and fills in the port that `address` got.
template <typename Address>
int listen_at(int family, Address& address) {
  const int descriptor = ::socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (descriptor < 0) return -1;
  set_option(descriptor, SOL_SOCKET, SO_REUSEADDR, 1);
  if (family == AF_INET6) set_option(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  if (::bind(descriptor, generic, size) == 0 && ::listen(descriptor, SOMAXCONN) == 0 &&
      ::getsockname(descriptor, generic, &size) == 0)
    return descriptor;
  const int error = errno;
  ::close(descriptor);
  errno = error;
  return -1;
}

}  // namespace

Listener::Listener(Reach reach, int port) {
  sockaddr_in6 both_families{.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = in6addr_any};
  descriptor_ = reach == Reach::everywhere ? listen_at(AF_INET6, both_families) : -1;
  port_ = ntohs(both_families.sin6_port);
  if (descriptor_ >= 0) return;

  sockaddr_in address{.sin_family = AF_INET,
                      .sin_port = htons(port),
                      .sin_addr = {htonl(reach == Reach::loopback ? INADDR_LOOPBACK : INADDR_ANY)}};
  descriptor_ = listen_at(AF_INET, address);
  port_ = ntohs(address.sin_port);
  if (descriptor_ < 0)
    throw failure("cannot listen on port {}: {}. Choose another port.", port, std::generic_category().message(errno));
}

Listener::~Listener() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

}  // namespace keel
