#include "launch/rank/relay.h"

#include <cstdlib>

#include "base/statistic_values.h"

namespace keel {
namespace {

constexpr std::string_view marker = "@keel ";

std::string escape(std::string_view text) {
  std::string line;
  for (const char letter : text) line += letter == '\n' ? "\\n" : letter == '\\' ? "\\\\" : std::string(1, letter);
  return line;
}

std::string unescape(std::string_view line) {
  std::string text;
  for (std::size_t i = 0; i < line.size(); ++i) {
    const bool is_escape = line[i] == '\\' && i + 1 < line.size();
    if (is_escape) ++i;
    text += is_escape && line[i] == 'n' ? '\n' : line[i];
  }
  return text;
}

std::string as_words(const StatisticValues& values) {
  std::string words;
  for (const auto& [name, value] : values) words += fmt::format(" {} {}", name, value);
  return words;
}

/// Words with one space between them.
class Words {
 public:
  explicit Words(std::string_view text) : rest_(text) {}

  std::string word() {
    const std::string_view first = rest_.substr(0, rest_.find(' '));
    rest_.remove_prefix(std::min(rest_.size(), first.size() + 1));
    return std::string(first);
  }
  std::int64_t integer() { return std::strtoll(word().c_str(), nullptr, 10); }
  double real() { return std::strtod(word().c_str(), nullptr); }
  /// All that are left.
  StatisticValues statistics() {
    StatisticValues values;
    for (std::string name = word(); !name.empty(); name = word()) values[name] = real();
    return values;
  }
  std::string rest() const { return unescape(rest_); }

 private:
  std::string_view rest_;
};

}  // namespace

void Relay::progress(std::string_view task, std::int64_t done_bytes, std::int64_t total_bytes) {
  const std::int64_t percent = total_bytes > 0 ? done_bytes * 100 / total_bytes : 0;
  if (std::exchange(last_percent_, percent) != percent || percent == 100)
    send("progress", fmt::format("{} {} {}", done_bytes, total_bytes, task));
}

void Relay::updated(const UpdateMetrics& metrics, std::int64_t last_step) {
  send("updated", fmt::format("{} {} {} {} {} {} {:d} {} {}{}", metrics.step, metrics.loss, metrics.grad_norm,
                              metrics.lr, metrics.tokens, metrics.seconds, metrics.skipped, last_step,
                              metrics.peak_share, as_words(metrics.statistics)));
}

void Relay::evaluated(std::int64_t step, const Evaluation& result) {
  send("evaluated", fmt::format("{} {} {}{}", step, result.loss, result.labelled_tokens, as_words(result.metrics)));
}

void Relay::failed(const Error& error) {
  send("failed", fmt::format("{} {}", static_cast<int>(error.status()), error.what()));
}

void Relay::pulse(const Pulse& pulse) {
  send("pulse", fmt::format("{} {} {}", pulse.rank, pulse.host, pulse.whereabouts));
}

void Relay::send(std::string_view kind, std::string_view payload) {
  send_(fmt::format("{}{} {}\n", marker, kind, escape(payload)));
}

bool RelayReader::read(std::string_view line) {
  // A library may have left a line unfinished.
  const std::size_t start = line.find(marker);
  if (start == std::string_view::npos) return false;
  Words words(line.substr(start + marker.size()));
  const std::string kind = words.word();
  if (kind == "note") {
    observer_.note(words.rest());
  } else if (kind == "warn") {
    observer_.warn(words.rest());
  } else if (kind == "result") {
    observer_.result(words.rest());
  } else if (kind == "progress") {
    const std::int64_t done = words.integer();
    const std::int64_t total = words.integer();
    observer_.progress(words.rest(), done, total);
  } else if (kind == "updated") {
    UpdateMetrics metrics{words.integer(), words.real(), words.real(),        words.real(),
                          words.integer(), words.real(), words.integer() != 0};
    const std::int64_t last_step = words.integer();
    metrics.peak_share = words.real();
    metrics.statistics = words.statistics();
    observer_.updated(metrics, last_step);
    has_updated_ = true;
  } else if (kind == "evaluated") {
    const std::int64_t step = words.integer();
    Evaluation result{.loss = words.real(), .labelled_tokens = words.integer()};
    result.metrics = words.statistics();
    observer_.evaluated(step, result);
  } else if (kind == "pulse") {
    pulses_.push_back({static_cast<int>(words.integer()), words.word(), words.rest()});
  } else if (kind == "failed") {
    const auto status = static_cast<ExitStatus>(words.integer());
    if (!error_) error_.emplace(status, words.rest());
  } else {
    return false;
  }
  return true;
}

}  // namespace keel
