#include "optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "config/schedule_conventions.h"

namespace keel {
namespace {

/// From 1 at 0 down to 0 at 1.
double half_wave(double x) { return (1 + std::cos(std::numbers::pi * x)) / 2; }

/// A schedule's lengths and its counter, in updates, as its tool counts them.
struct Clock {
  double now;
  double warmup;
  double length;
};

Clock read_clock(const ScheduleConfig& schedule, const Elapsed& elapsed) {
  const auto length = static_cast<double>(schedule.decay_steps.value_or(elapsed.total_steps));
  const ScheduleConventions tool = conventions_of(schedule.style);
  const auto count = static_cast<double>(tool.counts_skipped_updates ? elapsed.steps : elapsed.applied_updates);
  const double asked = schedule.warmup_ratio ? *schedule.warmup_ratio * length : static_cast<double>(schedule.warmup);
  const double warmup = std::max(tool.least_warmup, tool.rounds_warmup_up ? std::ceil(asked) : asked);
  return {count - tool.lag, warmup, tool.warmup_adds_to_length ? warmup + length : length};
}

double warmup_rate(const ScheduleConfig& schedule, double peak, const Clock& clock) {
  if (clock.now < 0) return schedule.kind == ScheduleKind::cosine ? 0 : schedule.warmup_lr;
  const bool is_log = schedule.warmup_shape == WarmupShape::log && clock.warmup > 1;
  return std::lerp(schedule.warmup_lr, peak,
                   is_log ? std::min(1.0, std::log(clock.now + 1) / std::log(clock.warmup)) : clock.now / clock.warmup);
}

double inverse_sqrt_factor(const RunConfig& config, const Clock& clock) {
  if (const auto timescale = config.schedule.timescale)
    return std::sqrt(static_cast<double>(*timescale) / (clock.now + static_cast<double>(*timescale) - clock.warmup));
  const double least =
      conventions_of(config.schedule.style).counts_samples ? 1 / static_cast<double>(config.train.global_batch) : 1;
  return std::sqrt(std::max(clock.warmup, least) / std::max(clock.now, least));
}

}  // namespace

double learning_rate(const RunConfig& config, const Elapsed& elapsed) {
  const ScheduleConfig& schedule = config.schedule;
  const double peak = config.optimizer.lr;
  const Clock clock = read_clock(schedule, elapsed);
  if (clock.now < clock.warmup) return warmup_rate(schedule, peak, clock);

  const double lead = schedule.kind == ScheduleKind::cosine ? conventions_of(schedule.style).lag : 0;
  const double start = schedule.cooldown ? clock.length - static_cast<double>(*schedule.cooldown) : clock.warmup;
  const double span = clock.length > start ? clock.length - start : 1;
  const double progress = std::clamp((clock.now + lead - start) / span, 0.0, 1.0);
  const auto between = [&](double factor) { return std::lerp(schedule.min_lr, peak, factor); };
  switch (schedule.kind) {
    case ScheduleKind::constant:
      break;
    case ScheduleKind::linear:
      return between(1 - progress);
    case ScheduleKind::cosine:
      return between(half_wave(progress));
    case ScheduleKind::cosine_with_restarts:
      return between(progress < 1 ? half_wave(std::fmod(schedule.cycles * progress, 1.0)) : 0);
    case ScheduleKind::polynomial:
      return between(std::pow(1 - progress, schedule.power));
    case ScheduleKind::inverse_sqrt:
      return clock.now > clock.length ? schedule.min_lr
                                      : std::max(schedule.min_lr, peak * inverse_sqrt_factor(config, clock));
  }
  return peak;
}

double weight_decay(const OptimizerConfig& optimizer, const Elapsed& elapsed) {
  if (optimizer.decay_ramp == DecayRamp::constant) return optimizer.weight_decay;
  const double progress = static_cast<double>(elapsed.applied_updates) / static_cast<double>(elapsed.total_steps);
  return std::lerp(optimizer.decay_start, optimizer.weight_decay,
                   optimizer.decay_ramp == DecayRamp::linear ? progress : 1 - half_wave(progress));
}

double clipping_factor(double norm, double clip) { return clip == 0 ? 1 : std::min(1.0, clip / (norm + 1e-6)); }

std::vector<IdleSetting> idle_schedule_settings(const RunConfig& config) {
  std::vector<IdleSetting> idle;
  const auto idle_if = [&idle](bool is_idle, SettingKey key, const char* reason) {
    if (is_idle) idle.push_back({key, reason});
  };
  const ScheduleConfig& schedule = config.schedule;
  const ScheduleKind kind = schedule.kind;
  idle_if(config.optimizer.decay_ramp == DecayRamp::constant, "optimizer.decay_start",
          "optimizer.decay_ramp is constant");
  idle_if(kind == ScheduleKind::constant, "schedule.min_lr", "the schedule is constant");
  idle_if(kind != ScheduleKind::cosine_with_restarts, "schedule.cycles", "the schedule is not cosine_with_restarts");
  idle_if(kind != ScheduleKind::polynomial, "schedule.power", "the schedule is not polynomial");
  idle_if(kind != ScheduleKind::inverse_sqrt, "schedule.timescale", "the schedule is not inverse_sqrt");
  idle_if(kind == ScheduleKind::constant || kind == ScheduleKind::inverse_sqrt, "schedule.cooldown",
          "the schedule is constant or inverse_sqrt");
  const bool warms_up = schedule.warmup > 0 || schedule.warmup_ratio || schedule.style == ScheduleStyle::deepspeed;
  idle_if(!warms_up, "schedule.warmup_lr", "there is no warm-up");
  idle_if(!warms_up, "schedule.warmup_shape", "there is no warm-up");
  return idle;
}

}  // namespace keel
