#pragma once

#include "nn/box.h"

// How a box is cut over ranks. Its elements are counted row by row, and each rank has one range of them.
namespace keel {

/// Cuts fall on multiples of this many elements, which are 16 bytes in bf16. Checkpoints' indexes rely on it.
constexpr std::int64_t cut_elements = 8;

/// The elements that each of `shards` keeps, padding included. That is under `cut_elements` more than an even share.
std::int64_t part_size_for(const Box& box, std::int64_t shards);

/// That range of the box's elements, in order, as contiguous boxes: for a matrix, at most the end of a row, whole rows
/// and the start of a row.
std::vector<Box> boxes_of(const Box& box, Range elements);

/// Each shard has an equal part of the elements, except that the last ones may be short or empty. The copies of a shard
/// all hold its part, and each answers for one share of it: it counts it in the gradient's norm, saves it and loads it.
struct Partition {
  Box box;
  std::int64_t part_size = 0;
  std::int64_t shards = 1;
  std::int64_t copies = 1;
  /// The rank of a copy of a shard is first_rank + rank_stride * (shard + shards * copy).
  std::int64_t first_rank = 0;
  std::int64_t rank_stride = 1;
  /// For a member of a parameter: the other members' elements, which are cut together with the box's. The ranges below
  /// count them too.
  std::int64_t before = 0;
  std::int64_t after = 0;

  Range part(std::int64_t shard) const;
  /// The end of the part, which the copies divide equally. The few elements before it are the first copy's.
  Range divided(std::int64_t shard) const;
  Range share(std::int64_t shard, std::int64_t copy) const;

  /// Those whose shares overlap `wanted`. It takes time in proportion to their number.
  std::vector<std::int64_t> ranks_with(const Box& wanted) const;
  /// Whether `rank` is one of them.
  bool rank_has_any(std::int64_t rank, const Box& wanted) const;
};

}  // namespace keel
