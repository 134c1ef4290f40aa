#include "engine/parameters/partition.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "base/random.h"

namespace keel::testing {
namespace {

/// Numbers that follow from a seed.
class Draws {
 public:
  explicit Draws(std::uint64_t seed) : seed_(seed) {}
  std::int64_t below(std::int64_t end) { return static_cast<std::int64_t>(subkey(seed_, next_++) % end); }

  Box box(std::int64_t dims) {
    Box drawn(dims);
    for (Range& range : drawn) {
      range.begin = below(5);
      range.end = range.begin + 1 + below(12);
    }
    return drawn;
  }

 private:
  std::uint64_t seed_;
  std::uint64_t next_ = 0;
};

/// The element of that number, as a box.
Box element_of(Box box, std::int64_t number) {
  for (auto dim = std::ssize(box) - 1; dim >= 0; --dim) {
    const std::int64_t at = box[dim].begin + number % box[dim].size();
    number /= box[dim].size();
    box[dim] = {at, at + 1};
  }
  return box;
}

TEST(Partition, PaddingIsBoundedForAnyShapeAndKeepsTheAlignmentOfRows) {
  EXPECT_EQ(part_size_for(whole_box({512, 4096}), 4096), 512);
  EXPECT_EQ(part_size_for(whole_box({1024, 8192}), 4096), 2048);
  EXPECT_EQ(part_size_for(whole_box({4097, 4096}), 4096), 4104);
  for (const Shape& shape : std::vector<Shape>{{512, 4096}, {1, 7}, {50257, 768}, {3, 4}, {4096}, {768, 3, 14, 14}}) {
    const std::int64_t elements = volume(whole_box(shape));
    const std::int64_t row = elements / shape[0];
    for (const std::int64_t shards : {1, 2, 3, 7, 64, 1000, 4096}) {
      const std::int64_t size = part_size_for(whole_box(shape), shards);
      EXPECT_GE(size * shards, elements);
      EXPECT_LT(size, divide_up(elements, shards) + cut_elements);
      EXPECT_LE(size, divide_up(shape[0], shards) * row);
      for (const std::int64_t unit : {4, 8}) EXPECT_TRUE(row % unit != 0 || size % unit == 0);
    }
  }
}

TEST(Partition, BoxesHoldARangeOfElementsInOrder) {
  Draws draws(1);
  for (int trial = 0; trial < 300; ++trial) {
    const Box box = draws.box(1 + trial % 4);
    const std::int64_t begin = draws.below(volume(box));
    const Range range{begin, begin + draws.below(std::min<std::int64_t>(volume(box) - begin, 400) + 1)};
    const std::vector<Box> boxes = boxes_of(box, range);
    EXPECT_LT(boxes.size(), 2 * box.size());
    std::int64_t next = range.begin;
    for (const Box& part : boxes) {
      for (std::int64_t i = 0; i < volume(part); ++i) ASSERT_EQ(element_of(part, i), element_of(box, next++));
    }
    EXPECT_EQ(next, range.end);
  }
}

TEST(Partition, SharesFollowEachOtherAndAreFoundByAnyBox) {
  Draws draws(2);
  for (int trial = 0; trial < 300; ++trial) {
    Partition cut{.box = draws.box(1 + trial % 3),
                  .shards = 1 + draws.below(9),
                  .copies = 1 + draws.below(4),
                  .first_rank = draws.below(3),
                  .rank_stride = 1 + draws.below(3),
                  .before = trial % 2 * draws.below(200),
                  .after = trial / 2 % 2 * draws.below(200)};
    const std::int64_t elements = cut.before + volume(cut.box) + cut.after;
    cut.part_size = part_size_for(elements > volume(cut.box) ? whole_box({elements}) : cut.box, cut.shards);
    const Box wanted = draws.box(std::ssize(cut.box));
    std::set<std::int64_t> holders;
    std::int64_t next = 0;
    for (std::int64_t shard = 0; shard < cut.shards; ++shard) {
      for (std::int64_t copy = 0; copy < cut.copies; ++copy) {
        const Range share = cut.share(shard, copy);
        ASSERT_EQ(share.begin, next);
        for (; next < share.end; ++next) {
          if (next < cut.before || next >= elements - cut.after) continue;
          if (volume(overlap(element_of(cut.box, next - cut.before), wanted)) > 0)
            holders.insert(cut.first_rank + cut.rank_stride * (shard + cut.shards * copy));
        }
      }
    }
    EXPECT_EQ(next, elements);
    EXPECT_THAT(cut.ranks_with(wanted), ::testing::UnorderedElementsAreArray(holders));
    for (std::int64_t rank = 0; rank < 120; ++rank) EXPECT_EQ(cut.rank_has_any(rank, wanted), holders.contains(rank));
  }
}

}  // namespace
}  // namespace keel::testing
