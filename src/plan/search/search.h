#pragma once

#include <functional>

#include "plan/plan.h"

namespace keel {

/// The fastest plan that fits the job's cluster, if any does, over layouts, ZeRO stages, micro-batches, recomputation
/// and offload. The keys for which `is_held` is true keep the job's values. Of plans that are about as fast, it takes
/// the one that changes least.
std::optional<Plan> search_plans(const Job& job, const std::function<bool(SettingKey)>& is_held, Rehearser& rehearser);

}  // namespace keel
