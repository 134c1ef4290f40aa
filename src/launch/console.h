#pragma once

#include <chrono>
#include <cstdio>
#include <string>

#include "train/observer.h"

namespace keel {

/// Shows a run to a person: a bar that is redrawn on a terminal, and plain lines elsewhere.
class Console final : public Observer {
 public:
  /// Notes and progress go to `status`. Warnings and errors go to standard error, and results to standard output.
  explicit Console(std::FILE* status);
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console() override;

  void note(std::string_view message) override;
  void warn(std::string_view message) override;
  void error(std::string_view message);
  void progress(std::string_view task, std::int64_t done_bytes, std::int64_t total_bytes) override;
  void updated(const UpdateMetrics& metrics, std::int64_t last_step) override;
  void evaluated(std::int64_t step, const Evaluation& result) override;
  void result(std::string_view text) override;

 private:
  using Clock = std::chrono::steady_clock;

  void print_line(std::FILE* stream, std::string_view prefix, std::string_view message);
  /// A `milestone` is shown however soon it follows the last line; at a `fraction` of 1 the bar stays on screen.
  void show_progress(double fraction, const std::string& text, bool milestone);
  void erase_bar();

  std::FILE* status_;
  bool is_terminal_;
  bool bar_is_drawn_ = false;
  Clock::time_point last_shown_ = Clock::now();
  // Sums that forget old updates, from which come the speed and the time left.
  double recent_updates_ = 0;
  double recent_tokens_ = 0;
  double recent_seconds_ = 0;
  double recent_seconds_at_peak_ = 0;
};

}  // namespace keel
