#pragma once

#include <algorithm>
#include <chrono>

namespace keel::watch {

/// Seconds that leave out any stretch in which this process did not run, so that suspending a whole job counts
/// against no rank. It must be read several times a second.
class WakingClock {
 public:
  double now() {
    constexpr double longest_gap = 0.25;
    const auto time = std::chrono::steady_clock::now();
    seconds_ += std::min(std::chrono::duration<double>(time - last_read_).count(), longest_gap);
    last_read_ = time;
    return seconds_;
  }

 private:
  std::chrono::steady_clock::time_point last_read_ = std::chrono::steady_clock::now();
  double seconds_ = 0;
};

/// Seconds between a rank's beats. Large runs beat less often, to spare the judges.
inline double beat_interval(int ranks, double timeout) {
  constexpr double beats_a_second_at_a_judge = 2000;
  return std::min(std::clamp(ranks / beats_a_second_at_a_judge, 0.05, 2.0), timeout / 4);
}

}  // namespace keel::watch
