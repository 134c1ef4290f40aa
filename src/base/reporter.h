#pragma once

#include <cstdint>
#include <string_view>

namespace keel {

/// Where the lower layers send words for the user. This base class discards them.
class Reporter {
 public:
  virtual ~Reporter() = default;
  virtual void note(std::string_view /*message*/) {}
  virtual void warn(std::string_view /*message*/) {}
  /// Long work on a file, such as a download. It may be called often; `done == total` ends the task.
  virtual void progress(std::string_view /*task*/, std::int64_t /*done_bytes*/, std::int64_t /*total_bytes*/) {}
};

}  // namespace keel
