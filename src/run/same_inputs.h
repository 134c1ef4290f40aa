#pragma once

#include "checkpoint/manifest.h"
#include "comm/world.h"
#include "config/run_config.h"
#include "data/dataset.h"

namespace keel {

/// Refuses ranks that read different settings or files, and so would enter different collectives. All ranks call it.
void require_same_inputs(const World& world, RunConfig config, const std::vector<const Dataset*>& datasets,
                         const RunIdentity& identity);

}  // namespace keel
