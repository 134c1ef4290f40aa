#pragma once

#include <c10/util/intrusive_ptr.h>

#include <functional>
#include <memory>

#include "comm/placement.h"
#include "comm/transport.h"

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

namespace keel {

/// Makes one group's back end. `store` is that group's alone, and `members` are its ranks in the whole run.
using BackendFactory = std::function<c10::intrusive_ptr<c10d::Backend>(
    const c10::intrusive_ptr<c10d::Store>& store, int rank_in_group, const std::vector<int>& members)>;

/// Collectives through one of LibTorch's back ends. The ranks meet at `placement.meeting_point` or, if there is
/// none, at a port of rank 0 that MPI tells them of.
std::unique_ptr<Transport> connect_c10d(const Placement& placement, BackendFactory make_backend);

}  // namespace keel
