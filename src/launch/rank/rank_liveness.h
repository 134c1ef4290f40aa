#pragma once

#include <optional>

#include "base/reporter.h"
#include "comm/watch/straggler.h"
#include "comm/watch/watchdog.h"
#include "comm/world.h"
#include "config/run_config.h"
#include "train/liveness.h"

namespace keel {

/// Tells the watchdog what the training does, and finds the ranks that lag.
class RankLiveness final : public Liveness {
 public:
  /// `parallel` may change until the first update. `report_failure` is called while an exception is being handled.
  RankLiveness(watch::Watchdog& watchdog, const World& world, const ParallelConfig& parallel, Reporter& reporter,
               std::function<void()> report_failure)
      : watchdog_(watchdog),
        world_(world),
        parallel_(parallel),
        reporter_(reporter),
        report_failure_(std::move(report_failure)) {}

  void entering(std::string_view phase) override;
  void holding(std::int64_t step, const std::function<std::vector<std::string>()>& records) override;
  void starting(const Action& action, const Outline& outline) override;
  void finished(const Action& action, const Outline& outline) override;
  bool is_asked_to_stop() const override;
  bool wants_speeds_compared() const override;
  void compare_speeds() override;
  void failing() override { report_failure_(); }

 private:
  /// Updates over which the ranks' speeds are compared.
  struct Stretch {
    std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
    double busy_seconds_before = 0;
    int updates = 0;
  };

  watch::Watchdog& watchdog_;
  const World& world_;
  const ParallelConfig& parallel_;
  Reporter& reporter_;
  std::function<void()> report_failure_;
  bool has_news_ = false;
  Stretch stretch_;
  std::optional<watch::StragglerFinder> stragglers_;  // from the first update
};

}  // namespace keel
