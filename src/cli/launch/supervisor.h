#pragma once

#include <vector>

#include "cli/launch/process.h"
#include "train/observer.h"

namespace keel {

/// Runs the processes to their end, and hands what the ranks relay to `observer`. If one fails, it ends the others
/// and throws one Error: the first that a rank reported, or else the loss of a rank. After a signal to stop, it ends
/// them all and then dies of that signal.
void supervise(const std::vector<ProcessSpec>& specs, Observer& observer);

}  // namespace keel
