#pragma once

#include "comm/transport.h"

namespace keel::simulator {

/// keel's transport for accelerators, over a back end that passes tensors through the ranks' store.
std::unique_ptr<Transport> connect_ranks(const Placement& placement, at::Device device);

}  // namespace keel::simulator
