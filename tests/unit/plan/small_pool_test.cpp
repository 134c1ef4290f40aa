#include "plan/rehearsal/small_pool.h"

#include <gtest/gtest.h>

#include <array>

namespace keel {
namespace {

TEST(SmallPool, LeavesTheEndsOfSegmentsToSmallerTensors) {
  SmallPool pool;
  for (int i = 0; i < 8; ++i) pool.take(768 << 10);
  EXPECT_EQ(pool.reserved(), 8 << 20);
  for (int i = 0; i < 4; ++i) pool.take((512 << 10) - 100);
  EXPECT_EQ(pool.reserved(), 8 << 20);
  pool.take(1);
  EXPECT_EQ(pool.reserved(), 10 << 20);
}

TEST(SmallPool, JoinsGapsWithinASegmentOnly) {
  constexpr std::int64_t quarter = 512 << 10;
  SmallPool pool;
  std::array<std::int64_t, 8> offsets{};
  for (std::int64_t& offset : offsets) offset = pool.take(quarter);
  for (const int i : {0, 2, 1}) pool.give_back(offsets.at(i), quarter);
  EXPECT_EQ(pool.take(2 * quarter), offsets[0]);
  EXPECT_EQ(pool.take(quarter), offsets[2]);
  for (const int i : {3, 4}) pool.give_back(offsets.at(i), quarter);
  pool.take(2 * quarter);
  EXPECT_EQ(pool.reserved(), 6 << 20);
}

}  // namespace
}  // namespace keel
