#pragma once

#include <memory>
#include <string>
#include <vector>

#include "comm/group.h"
#include "comm/placement.h"

namespace keel {

/// What all peers send to one rank in a round of an MPI reduction. Each group that sums keeps this much.
constexpr std::int64_t reduction_scratch_bytes = 2 << 20;

/// The group of this rank alone, which needs no transport.
std::unique_ptr<Group> make_lone_group();

std::unique_ptr<Transport> connect_nccl(const Placement& placement, at::Device device);

}  // namespace keel
