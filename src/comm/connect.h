#pragma once

#include "comm/transport.h"
#include "comm/watch/activity.h"

namespace keel {

/// `activity` hears of every call and wait, and must outlive the result.
std::unique_ptr<Transport> watch_transport(std::unique_ptr<Transport> transport, watch::Activity& activity);

/// The transport for CPU ranks, or null for one rank. `activity`, if there is one, hears when data has moved.
std::unique_ptr<Transport> connect_hosts(const Placement& placement, watch::Activity* activity);

std::unique_ptr<Transport> connect_mpi(const Placement& placement, watch::Activity* activity);

/// Ranks on one machine meet in `meeting_place`, the id of a local::SharedMemory that their supervisor made.
std::unique_ptr<Transport> connect_locally(const Placement& placement, int meeting_place, watch::Activity* activity);

/// Whether a rank that waits keeps another from running.
bool shares_cores(const Placement& placement);

}  // namespace keel
