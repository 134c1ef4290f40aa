#pragma once

#include <cstdint>
#include <functional>

namespace keel {

/// The cores that this process may use, given its affinity mask and its cgroup's quota.
int available_cores();

/// Calls `work(index, worker)` for every index in [0, count), with `worker` in [0, threads). If calls
/// throw, the exception of the lowest index is rethrown, so that errors do not depend on timing.
void parallel_for_each(std::int64_t count, int threads, const std::function<void(std::int64_t, int)>& work);

}  // namespace keel
