#pragma once

#include "comm/transport.h"
#include "comm/watch/activity.h"

namespace keel {

/// `activity` hears of every call and wait, and must outlive the result.
std::unique_ptr<Transport> watch_transport(std::unique_ptr<Transport> transport, watch::Activity& activity);

/// The transport for CPU ranks, or null for one rank. `activity`, if there is one, hears when data has moved.
std::unique_ptr<Transport> connect_hosts(const Placement& placement, watch::Activity* activity);

std::unique_ptr<Transport> connect_mpi(const Placement& placement, watch::Activity* activity);

}  // namespace keel
