#pragma once

#include "comm/world.h"
#include "config/run_file.h"
#include "kernels/local_device.h"
#include "train/liveness.h"
#include "train/observer.h"

namespace keel {

/// What one rank of a run works with.
struct RankContext {
  const RunFile& run;
  const Placement& placement;
  const LocalDevice& device;
  const World& world;
  Observer& observer;
  Liveness& liveness;
};

}  // namespace keel
