#include "base/trace.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"

namespace keel {
namespace {

/// Of the file: what may be full when a span of each level starts. The rest is for the spans that are still open.
constexpr std::array trace_shares{0.95, 0.85, 0.75, 0.5};
constexpr std::array trace_level_names{"updates", "phases", "actions", "kernels and waits"};
constexpr std::size_t longest_trace_name = 200;
constexpr std::size_t trace_buffer_bytes = 64 << 10;

std::string trace_string(std::string_view text) {
  return Json(text.substr(0, longest_trace_name)).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

TraceFile::~TraceFile() {
  end_from(0, now());
  unwritten_ += "\n]\n";
  flush();
}

void TraceFile::open(const fs::path& path, int rank, std::int64_t most_bytes) {
  const std::lock_guard lock(mutex_);
  file_ = File::create(path);
  rank_ = rank;
  most_bytes_ = most_bytes;
  recorded_levels_ = levels;
  clock_offset_ =
      std::chrono::system_clock::now().time_since_epoch() - std::chrono::steady_clock::now().time_since_epoch();
  add_event(fmt::format(R"("ph":"M","name":"process_name","args":{{"name":"rank {}"}})", rank));
}

bool TraceFile::records(Level level) const {
  const std::lock_guard lock(mutex_);
  return static_cast<int>(level) < recorded_levels_;
}

void TraceFile::begin(Level level, std::string_view category, std::string_view name, std::string_view details) {
  const std::lock_guard lock(mutex_);
  const int index = static_cast<int>(level);
  const std::int64_t time = now();
  end_from(index, time);
  while (recorded_levels_ > 0 &&
         static_cast<double>(bytes_) > trace_shares.at(recorded_levels_ - 1) * static_cast<double>(most_bytes_)) {
    add_event(fmt::format(R"("ph":"i","s":"p","ts":{},"name":"{} are left out from here on")", time,
                          trace_level_names.at(--recorded_levels_)));
  }
  if (index >= recorded_levels_) return;
  std::string fields = fmt::format(R"("cat":{},"name":{})", trace_string(category), trace_string(name));
  if (!details.empty()) fields += fmt::format(R"(,"args":{{"details":{}}})", trace_string(details));
  open_.at(index) = {time, std::move(fields)};
}

void TraceFile::end(Level level) {
  const std::lock_guard lock(mutex_);
  end_from(static_cast<int>(level), now());
}

std::int64_t TraceFile::now() const {
  using namespace std::chrono;
  return duration_cast<microseconds>(steady_clock::now().time_since_epoch() + clock_offset_).count();
}

void TraceFile::end_from(int level, std::int64_t time) {
  for (int inner = level; inner < levels; ++inner) {
    if (const std::optional<Span> span = std::exchange(open_.at(inner), std::nullopt))
      add_event(fmt::format(R"("ph":"X","ts":{},"dur":{},{})", span->start, time - span->start, span->fields));
  }
  // Perfetto takes a file with no end, so a run that is killed leaves its finished updates.
  if (level == 0 || unwritten_.size() > trace_buffer_bytes) flush();
}

void TraceFile::add_event(const std::string& fields) {
  // Perfetto takes process 0 for the kernel's idle task.
  const std::string event =
      fmt::format(R"({0}{{"pid":{1},"tid":{1},{2}}})", bytes_ == 0 ? "[\n" : ",\n", rank_ + 1, fields);
  bytes_ += std::ssize(event);
  unwritten_ += event;
}

void TraceFile::flush() {
  try {
    if (file_) file_->write(unwritten_);
  } catch (const Error&) {
    // A full disk ends the trace, and leaves the run to its checkpoints' own checks.
    file_.reset();
    recorded_levels_ = 0;
  }
  unwritten_.clear();
}

}  // namespace keel
