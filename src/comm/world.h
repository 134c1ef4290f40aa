#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "comm/confer.h"
#include "comm/group.h"
#include "comm/placement.h"
#include "comm/transport.h"

namespace keel {

/// An error that every rank throws at the same point, so that they can stop in good order.
class SharedError : public Error {
 public:
  using Error::Error;
};

/// All the ranks of a run. They agree on small things between their hosts, by calls that all of them make in one order.
/// Each takes texts to one rank and an answer back, so no rank gets the others' texts but that one.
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

  /// See Transport::make_group. One rank alone may be given.
  std::unique_ptr<Group> make_group(const std::string& name, const std::vector<int>& ranks) const;

  /// Runs `work`, which must not communicate, and waits for all ranks. If it throws an Error on any of them,
  /// all throw the lowest such rank's as a SharedError.
  void together(const std::function<void()>& work) const;
  /// The same, but `work` gives a text. Rank `root` then calls `decide`, and all get its answer or its Error. The
  /// others wait meanwhile, and the watchdog takes `root` to wait too, so `decide` must be quick.
  std::string confer(const std::function<std::string()>& work, const Decide& decide, int root = 0) const;
  /// For code that knows no World. It must not outlive this one.
  Confer conferrer() const;

  /// The first rank alone runs `work`. All get its text, or its Error.
  std::string from_first(const std::function<std::string()>& work) const;
  /// On the first rank, every rank's text, by rank. Empty on the others.
  std::vector<std::string> gather_on_first(const std::string& text) const;

  struct Report {
    int rank;
    std::string text;
  };
  /// Of the lowest rank whose text is not empty.
  std::optional<Report> first_report(const std::string& text) const;
  /// The lowest rank whose text is not the first rank's.
  std::optional<int> first_to_differ(const std::string& text) const;
  bool any(bool is_so) const { return first_report(is_so ? "!" : "").has_value(); }
  /// The largest on any rank, of one number or of each of several.
  std::int64_t largest(std::int64_t value) const { return largest_of_each({value}).front(); }
  std::vector<std::int64_t> largest_of_each(const std::vector<std::int64_t>& values) const;

  /// See Transport::shut_down.
  void shut_down();

 private:
  Placement placement_;
  std::unique_ptr<Transport> transport_;
  std::unique_ptr<Group> everyone_;
  std::unique_ptr<Group> hosts_;  // see Transport::make_host_group
};

}  // namespace keel
