#include "engine/pipeline.h"

#include <deque>
#include <optional>
#include <set>
#include <stdexcept>

#include "base/numbers.h"

namespace keel {
namespace {

/// A rank's passes, in order. Interleaving takes micro-batches in groups of the pipeline's size, so the order is made
/// for whole groups and the micro-batches that do not exist are dropped, which cannot make it deadlock.
std::deque<StagePass> order_passes(const Layout& layout, int rank, int micro_batches, bool with_backward) {
  const int ranks = layout.pipeline;
  const int total = static_cast<int>(round_up(micro_batches, ranks)) * layout.interleave;
  std::deque<StagePass> passes;
  const auto add = [&](Direction direction, int index) {
    const int lap = index / ranks % layout.interleave;
    const int stage = (direction == Direction::forward ? lap : layout.interleave - 1 - lap) * ranks + rank;
    const int micro_batch = index / layout.stages() * ranks + index % ranks;
    if (index < total && micro_batch < micro_batches) passes.push_back({direction, stage, micro_batch});
  };
  const int later_ranks = ranks - 1 - rank;
  const int warm_up = layout.interleave == 1 ? later_ranks : 2 * later_ranks + (layout.interleave - 1) * ranks;
  for (int index = 0; index < total + warm_up; ++index) {
    add(Direction::forward, index);
    if (with_backward && index >= warm_up) add(Direction::backward, index - warm_up);
  }
  return passes;
}

/// The same pass on the stage `steps` further along its direction, if there is one.
std::optional<StagePass> neighbour(StagePass pass, int steps, int stages) {
  pass.stage += pass.direction == Direction::forward ? steps : -steps;
  return pass.stage >= 0 && pass.stage < stages ? std::optional(pass) : std::nullopt;
}

}  // namespace

std::vector<std::vector<PipelineEvent>> schedule_pipeline(const Layout& layout, int micro_batches, bool with_backward) {
  std::vector<std::deque<StagePass>> waiting;
  std::size_t left = 0;
  for (int rank = 0; rank < layout.pipeline; ++rank) {
    left += waiting.emplace_back(order_passes(layout, rank, micro_batches, with_backward)).size();
  }
  std::vector<std::vector<PipelineEvent>> events(layout.pipeline);
  const auto events_at = [&](const StagePass& pass) -> auto& { return events[pass.stage % layout.pipeline]; };

  std::set<StagePass> fed;
  while (left > 0) {
    // In one tick every rank whose input has come runs a pass, and then all the results travel.
    std::vector<StagePass> ran;
    for (std::deque<StagePass>& passes : waiting) {
      if (passes.empty() || (neighbour(passes.front(), -1, layout.stages()) && fed.erase(passes.front()) == 0))
        continue;
      ran.push_back(passes.front());
      passes.pop_front();
      events_at(ran.back()).push_back({PipelineEvent::Kind::run, ran.back()});
    }
    if (ran.empty()) throw std::logic_error("the pipeline schedule cannot make progress");
    left -= ran.size();
    for (const StagePass& pass : ran) {
      const std::optional<StagePass> next = neighbour(pass, 1, layout.stages());
      if (!next) continue;
      fed.insert(*next);
      events_at(pass).push_back({PipelineEvent::Kind::send, pass});
      events_at(*next).push_back({PipelineEvent::Kind::receive, pass});
    }
  }
  return events;
}

}  // namespace keel
