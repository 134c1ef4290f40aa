#include "launch/supervisor/launcher_remarks.h"

#include <sstream>

#include "base/text.h"

namespace keel {

bool LauncherRemarks::take(const std::string& line) {
  const bool is_rule = line.starts_with("----------------");
  if (is_rule) in_paragraph_ = !in_paragraph_;
  const auto has = [&line](std::string_view text) { return line.find(text) != std::string::npos; };
  const bool is_kept = !is_rule && (in_paragraph_ || has("] *** "));
  std::istringstream stream(line);
  for (std::string word; is_kept && stream >> word;) words_.push_back(word);
  return is_rule || is_kept || has(": Forwarding signal ") || has(" seconds before aborting") || has("[warn] Epoll ");
}

std::string LauncherRemarks::text() const { return printable(join(words_, " "), 1000); }

std::optional<Death> LauncherRemarks::death() const {
  // From "process rank 1 with PID 99 on node a exited on signal 9".
  const std::string rank = word_after("process", "rank");
  const std::optional<int> signal = parse_count(word_after("on", "signal"));
  if (rank.empty() || !signal) return std::nullopt;
  return Death{"rank " + rank, word_after("on", "node"), *signal};
}

std::string LauncherRemarks::word_after(std::string_view first, std::string_view second) const {
  for (std::size_t i = 2; i < words_.size(); ++i) {
    if (words_[i - 2] == first && words_[i - 1] == second) return words_[i];
  }
  return "";
}

}  // namespace keel
