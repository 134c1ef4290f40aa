#pragma once

#include "comm/transport.h"
#include "comm/watch/activity.h"

namespace keel {

/// The transport that suits the device, or null for one rank. `activity` hears of every call and wait, and must
/// outlive the result.
std::unique_ptr<Transport> connect_watched(const Placement& placement, at::Device device, watch::Activity& activity);

/// `activity`, if there is one, hears when data has moved.
std::unique_ptr<Transport> connect_transport(const Placement& placement, at::Device device, watch::Activity* activity);

std::unique_ptr<Transport> connect_mpi(const Placement& placement, watch::Activity* activity);

}  // namespace keel
