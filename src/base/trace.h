#pragma once

#include <array>
#include <chrono>
#include <mutex>
#include <optional>
#include <string>

#include "base/files.h"

namespace keel {

/// One rank's time line, in the Trace Event format that Perfetto reads. It ignores everything until it is opened. Any
/// thread may call it.
class TraceFile {
 public:
  /// Outermost first. As the file fills, the innermost level that is still recorded is dropped.
  enum class Level { update, phase, action, detail };

  TraceFile() = default;
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;
  ~TraceFile();

  /// The file stays within `most_bytes`.
  void open(const fs::path& path, int rank, std::int64_t most_bytes);
  bool records(Level level) const;

  /// Starts a span, after ending those of that level and within it.
  void begin(Level level, std::string_view category, std::string_view name, std::string_view details = {});
  /// Ends the span of that level, if there is one, and those within it.
  void end(Level level);

 private:
  static constexpr int levels = 4;

  struct Span {
    std::int64_t start;  // in microseconds
    std::string fields;
  };

  std::int64_t now() const;
  void end_from(int level, std::int64_t time);
  void add_event(const std::string& fields);
  void flush();

  mutable std::mutex mutex_;
  std::optional<File> file_;
  int rank_ = 0;
  std::int64_t most_bytes_ = 0;
  std::int64_t bytes_ = 0;
  int recorded_levels_ = 0;
  std::string unwritten_;
  std::array<std::optional<Span>, levels> open_;
  /// From the steady clock to the calendar's, which lines the ranks up.
  std::chrono::nanoseconds clock_offset_{};
};

}  // namespace keel
