#pragma once

#include <optional>

#include "config/run_file.h"

namespace keel {

/// Solves global batch = micro-batch x accumulation x data ranks for the term that is missing, or checks it if none
/// is. What depends on `ranks` stays open while they are unknown.
void settle_batch(RunFile& run, std::optional<std::int64_t> ranks);

}  // namespace keel
