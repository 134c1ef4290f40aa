#pragma once

#include "data/compose/shares.h"
#include "data/run_data.h"

// For a model with memory, each place in the global batch is a stream, which reads one window after another.
namespace keel {

/// Refuses data whose samples do not follow one another.
void require_windows_in_order(const RunFile& run, const Shares& shares);

/// Turns the run's datasets of windows into the order in which its streams read them.
void arrange_in_streams(const RunFile& run, RunData& data, Reporter& reporter);

}  // namespace keel
