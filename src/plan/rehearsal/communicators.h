#pragma once

#include "plan/job.h"

namespace keel {

/// The device memory that an accelerator's library takes for a group of `members` ranks, `stride` apart.
std::int64_t communicator_bytes(const Cluster& cluster, int members, int stride);

/// The same with the connections of an all-to-all.
std::int64_t expert_group_bytes(const Cluster& cluster, int members, int stride);
/// What any other group takes in addition once it is used for an all-to-all.
std::int64_t all_to_all_bytes(const Cluster& cluster, int members, int stride);

/// The same for one direction between two pipeline ranks.
std::int64_t pipeline_link_bytes(const Cluster& cluster, int stride);

}  // namespace keel
