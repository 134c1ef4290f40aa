#include "plan/rehearsal/timeline.h"

#include <cmath>
#include <numeric>

namespace keel {
namespace {

struct RankClock {
  std::size_t next = 0;
  double now = 0;
  double idle = 0;
  double link_is_free = 0;
  std::vector<double> gathered;  // when each unit's weights, and its gradients, are done
  std::vector<double> reduced;
  std::array<double, axis_count> bytes_sent{};
};

class Timeline {
 public:
  Timeline(const Job& job, const Outline& outline, const Kinds& kinds, bool training,
           const std::vector<RankCosts>& costs, int micro_batches)
      : kinds_(kinds),
        costs_(costs),
        programs_(write_programs(outline, job.program_settings(), micro_batches, training)),
        clocks_(costs.size(), {.gathered = std::vector<double>(outline.units.size()),
                               .reduced = std::vector<double>(outline.units.size())}),
        arrivals_(2 * outline.blocks.size() * micro_batches, -1),
        // A CPU's cores move the bytes themselves.
        overlaps_(job.cluster.hardware.is_accelerator) {}

  Timing play() {
    for (bool moved = true; std::exchange(moved, false);) {
      for (std::size_t rank = 0; rank < clocks_.size(); ++rank) {
        RankClock& clock = clocks_[rank];
        for (; clock.next < programs_[rank].size() && perform(programs_[rank][clock.next], rank); ++clock.next)
          moved = true;
      }
    }
    // No rank updates before all know the gradient's norm.
    const double last = std::ranges::max_element(clocks_, {}, &RankClock::now)->now;
    Timing timing;
    double idle = 0;
    for (std::size_t rank = 0; rank < clocks_.size(); ++rank) {
      RankClock& clock = clocks_[rank];
      const Cost& ending = costs_[rank].book->ending;
      idle += clock.idle + last - clock.now;
      const double seconds = ending.seconds * costs_[rank].endings + count_calls(ending, costs_[rank].endings, clock);
      timing.seconds = std::max(timing.seconds, last + seconds);
      for (std::size_t axis = 0; axis < axis_count; ++axis)
        timing.bytes_sent[axis] = std::max(timing.bytes_sent[axis], clock.bytes_sent[axis]);
    }
    timing.bubble = idle / static_cast<double>(clocks_.size()) / timing.seconds;
    return timing;
  }

 private:
  /// Returns their time.
  static double count_calls(const Cost& cost, double times, RankClock& clock) {
    double seconds = 0;
    for (const Call& call : cost.calls) {
      if (call.group != "world") clock.bytes_sent[static_cast<std::size_t>(call.axis)] += call.bytes_sent * times;
      seconds += call.seconds * times;
    }
    return seconds;
  }

  double& arrival_of(const Action& action) {
    return arrivals_[(action.micro_batch * kinds_.blocks.size() + action.subject) * 2 +
                     static_cast<std::size_t>(action.direction)];
  }

  /// False if it must wait for a send that has not been played.
  bool perform(const Action& action, std::size_t rank) {
    using Kind = Action::Kind;
    RankClock& clock = clocks_[rank];
    if (action.kind == Kind::await_receive) {
      if (arrival_of(action) < 0) return false;
      clock.idle += std::max(0.0, arrival_of(action) - clock.now);
      clock.now = std::max(clock.now, arrival_of(action));
    }
    if (action.kind == Kind::await_gather) clock.now = std::max(clock.now, clock.gathered[action.subject]);
    if (action.kind == Kind::await_reduce) clock.now = std::max(clock.now, clock.reduced[action.subject]);

    const Cost& cost = costs_[rank].book->of(action, kinds_);
    const double in_calls = count_calls(cost, 1, clock);
    clock.now += cost.seconds;
    if (action.kind == Kind::send) {
      arrival_of(action) = clock.now + in_calls;
    } else if (overlaps_ && (action.kind == Kind::gather || action.kind == Kind::reduce)) {
      clock.link_is_free = std::max(clock.link_is_free, clock.now) + in_calls;
      (action.kind == Kind::gather ? clock.gathered : clock.reduced)[action.subject] = clock.link_is_free;
    } else {
      clock.now += action.computes() ? cost.waiting : in_calls;
    }
    return true;
  }

  const Kinds& kinds_;
  const std::vector<RankCosts>& costs_;
  std::vector<Program> programs_;
  std::vector<RankClock> clocks_;
  std::vector<double> arrivals_;
  bool overlaps_;
};

}  // namespace

int micro_batches_to_settle(const Job& job) {
  const std::int64_t all = job.micro_batches();
  const std::int64_t ranks = job.layout.pipeline;
  return static_cast<int>(std::min(all, 2 * ranks + all % ranks));
}

Timing& Timing::operator+=(const Timing& next) {
  const double idle = bubble * seconds + next.bubble * next.seconds;
  seconds += next.seconds;
  bubble = idle / seconds;
  for (std::size_t axis = 0; axis < axis_count; ++axis) bytes_sent[axis] += next.bytes_sent[axis];
  return *this;
}

Timing estimate_program(const Job& job, const Outline& outline, const Kinds& kinds, bool training,
                        const std::vector<RankCosts>& ranks) {
  const int few = micro_batches_to_settle(job);
  const Timing first = Timeline(job, outline, kinds, training, ranks, few).play();
  if (few == job.micro_batches()) return first;

  // Each further group of micro-batches, one for each pipeline rank, adds the same.
  const Timing second = Timeline(job, outline, kinds, training, ranks, few + job.layout.pipeline).play();
  const double groups = static_cast<double>(job.micro_batches() - few) / job.layout.pipeline;
  Timing timing{.seconds = std::lerp(first.seconds, second.seconds, groups)};
  const double idle = std::lerp(first.bubble * first.seconds, second.bubble * second.seconds, groups);
  timing.bubble = std::clamp(idle / timing.seconds, 0.0, 1.0);
  for (std::size_t axis = 0; axis < axis_count; ++axis)
    timing.bytes_sent[axis] = std::lerp(first.bytes_sent[axis], second.bytes_sent[axis], groups);
  return timing;
}

}  // namespace keel
