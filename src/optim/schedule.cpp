#include "optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace keel {

double learning_rate(const ScheduleConfig& schedule, double peak, std::int64_t step, std::int64_t total_steps) {
  const auto done = static_cast<double>(step - 1);
  const auto warmup = static_cast<double>(schedule.warmup);
  if (done < warmup) return peak * done / warmup;
  const double progress = (done - warmup) / std::max(1.0, static_cast<double>(total_steps) - warmup);
  switch (schedule.kind) {
    case ScheduleKind::constant:
      break;
    case ScheduleKind::linear:
      return std::lerp(peak, schedule.min_lr, progress);
    case ScheduleKind::cosine:
      return std::lerp(schedule.min_lr, peak, (1 + std::cos(std::numbers::pi * progress)) / 2);
    case ScheduleKind::inverse_sqrt:
      return std::max(schedule.min_lr, peak * std::sqrt(std::max(warmup, 1.0) / std::max(done, 1.0)));
  }
  return peak;
}

double clipping_factor(double norm, double clip) { return clip == 0 ? 1 : std::min(1.0, clip / (norm + 1e-6)); }

}  // namespace keel
