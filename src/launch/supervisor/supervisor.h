#pragma once

#include <vector>

#include "launch/supervisor/process.h"
#include "train/observer.h"

namespace keel {

struct Supervision {
  double timeout = 60;
  std::int64_t max_restarts = 0;
  std::string advice;  ///< Follows the message on a lost rank.
};

/// Runs the processes to their end, and hands what the ranks relay to `observer`. If one fails, it ends the others.
/// After the loss of a rank it starts them all again if it may; otherwise it throws the first Error that it heard of.
/// A signal to stop is passed on as a request to save. Before the first update, or after a further Ctrl-C, it ends
/// them all and then dies of that signal.
void supervise(const std::vector<ProcessSpec>& specs, Observer& observer, const Supervision& options = {});

}  // namespace keel
