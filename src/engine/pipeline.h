#pragma once

#include <vector>

#include "comm/layout.h"

namespace keel {

/// One stage's pass over one micro-batch.
struct StagePass {
  Direction direction = Direction::forward;
  int stage = 0;
  int micro_batch = 0;

  auto operator<=>(const StagePass&) const = default;
};

struct PipelineEvent {
  enum class Kind { run, send, receive };
  Kind kind;
  StagePass pass;  ///< For a send or a receive, the pass whose results travel.
};

/// What each pipeline rank does, in order: 1F1B, interleaved if the layout has several stages on a rank.
///
/// All ranks' events come from one simulated timeline, on which a receive stands at the same point as its send.
/// The schedule therefore cannot deadlock, even on a transport whose sends block.
std::vector<std::vector<PipelineEvent>> schedule_pipeline(const Layout& layout, int micro_batches, bool with_backward);

}  // namespace keel
