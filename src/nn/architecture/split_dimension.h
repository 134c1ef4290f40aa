#pragma once

#include <cstdint>
#include <string>

namespace keel {

/// How ranks share out the units of a dimension.
enum class Sharing {
  equal,            ///< Tensor ranks hold as many each, as they do of attention heads.
  equal_or_copied,  ///< Or, with fewer units than ranks, as many ranks hold each unit.
  uneven,           ///< Each tensor rank holds at least one.
  expert_parallel,  ///< Expert ranks hold as many each.
};

/// Something that ranks share out, and that therefore limits the layout.
struct SplitDimension {
  std::string unit;  ///< For messages, such as "attention head".
  std::int64_t count = 0;
  Sharing sharing = Sharing::equal;

  bool operator==(const SplitDimension&) const = default;
};

inline SplitDimension head_split(std::int64_t count) { return {"attention head", count, Sharing::equal}; }
inline SplitDimension kv_head_split(std::int64_t count) { return {"key/value head", count, Sharing::equal_or_copied}; }
inline SplitDimension feed_forward_split(std::int64_t width) { return {"feed-forward unit", width, Sharing::uneven}; }
inline SplitDimension expert_split(std::int64_t count) { return {"expert", count, Sharing::expert_parallel}; }

}  // namespace keel
