#pragma once

#include <string>
#include <utility>

namespace keel {

/// A listening TCP socket.
class Listener {
 public:
  /// `address` is numeric, and one of this machine's. Port 0 takes any free one.
  explicit Listener(const std::string& address, int port = 0);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  int port() const { return port_; }
  /// Hands the descriptor to a new owner.
  int release() { return std::exchange(descriptor_, -1); }

 private:
  int descriptor_;
  int port_;
};

}  // namespace keel
