#pragma once

#include <string>
#include <vector>

namespace keel::watch {

/// A TCP connection that carries lines and never blocks.
class Link {
 public:
  /// Takes over a socket that does not block.
  explicit Link(int descriptor);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  /// If the other side has long read nothing, the line is dropped.
  void send(std::string_view line);
  /// Adds the lines that have come. False once the connection is over.
  bool receive(std::vector<std::string>& lines);

 private:
  int descriptor_;
  std::string unsent_;
  std::string unfinished_;
};

/// Starts to connect to a numeric address. Returns the socket, or -1.
int dial(const std::string& address, int port);

std::string own_host_name();

}  // namespace keel::watch
