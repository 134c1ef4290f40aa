#pragma once

#include "nn/block.h"

namespace keel {

inline SplitDimension head_split(std::int64_t count) { return {"attention head", count, Sharing::equal}; }
inline SplitDimension kv_head_split(std::int64_t count) { return {"key/value head", count, Sharing::equal_or_copied}; }
inline SplitDimension feed_forward_split(std::int64_t width) { return {"feed-forward unit", width, Sharing::uneven}; }
inline SplitDimension expert_split(std::int64_t count) { return {"expert", count, Sharing::expert_parallel}; }

}  // namespace keel
