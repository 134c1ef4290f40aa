#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "comm/group.h"
#include "comm/placement.h"
#include "comm/transport.h"

namespace keel {

/// An error that every rank throws at the same point, so that they can stop in good order.
class SharedError : public Error {
 public:
  using Error::Error;
};

/// All the ranks of a run.
class World {
 public:
  /// Meets the other ranks, if there are any. Several must be on CPUs.
  World(const Placement& placement, at::Device device);
  /// `transport` is null for one rank.
  World(const Placement& placement, at::Device device, std::unique_ptr<Transport> transport);

  int rank() const { return placement_.rank; }
  int size() const { return placement_.ranks; }
  bool is_first() const { return rank() == 0; }
  Group& everyone() const { return *everyone_; }
  /// See Transport::make_host_group. It is never null.
  Group& hosts() const { return hosts_ ? *hosts_ : *everyone_; }

  /// See Transport::make_group. One rank alone may be given.
  std::unique_ptr<Group> make_group(const std::string& name, const std::vector<int>& ranks) const;

  /// Every rank's text, by rank.
  std::vector<std::string> gather_text(const std::string& text) const;

  /// Runs `work`, which must not communicate, and waits for all ranks. If it throws an Error on any of them,
  /// all throw the lowest such rank's as a SharedError.
  void together(const std::function<void()>& work) const;

  /// See Transport::shut_down.
  void shut_down();

 private:
  Placement placement_;
  std::unique_ptr<Transport> transport_;
  std::unique_ptr<Group> everyone_;
  std::unique_ptr<Group> hosts_;
};

}  // namespace keel
