#pragma once

#include <algorithm>

#include "data/jinja/python/objects.h"

namespace keel::jinja {

/// Stops a template that runs away. The limits grow with the variables, and let a template look at every message once
/// for each message, as some do.
class Budget {
 public:
  explicit Budget(const Members& variables) {
    std::int64_t weight = 0;
    std::int64_t longest = 0;
    for (const auto& [name, value] : variables) {
      weight += value.weight();
      if (value.is_list()) longest = std::max<std::int64_t>(longest, std::ssize(value.items()));
    }
    steps_left_ = 4'000'000 + weight * (100 + longest);
    heaviest_ = (std::int64_t{32} << 20) + weight * 64;
  }

  void spend(std::int64_t steps) {
    steps_left_ -= steps;
    if (steps_left_ < 0) throw bad_input("it takes too many steps");
  }

  void spend_on_bytes(std::int64_t bytes) { spend(bytes / 32); }

  /// Call it before making something of `count` times `bytes`.
  void allow(std::int64_t bytes, std::int64_t count = 1) const {
    if (static_cast<WideInteger>(bytes) * count > heaviest_) throw bad_input("it makes a value that is too large");
  }

  /// Pays for a value that was just made.
  Value made(Value value) {
    allow(value.weight());
    if (!value.is_sole_owner()) return value;
    if (value.is_text()) spend_on_bytes(value.weight());
    if (value.has_items()) spend(std::ssize(value.items()));
    if (value.is_dict()) spend(std::ssize(value.members()));
    return value;
  }

 private:
  std::int64_t steps_left_;
  std::int64_t heaviest_;
};

}  // namespace keel::jinja
