#include "train/cadence.h"

#include <gtest/gtest.h>

namespace keel {
namespace {

TEST(Cadence, AShareOfTheRunIsRoundedUp) {
  // As in Trainer: a quarter of 10 updates is 3.
  const Cadence quarterly({.share_of_run = 0.25}, 10, 10);
  for (std::int64_t step = 1; step <= 10; ++step) EXPECT_EQ(quarterly.is_due(step), step % 3 == 0) << step;
  EXPECT_EQ(quarterly.count(0, 10), 4);
  EXPECT_EQ(Cadence({.share_of_run = 0.01}, 10, 10).count(0, 10), 10);
}

TEST(Cadence, ThePlanCountsTheSavesThatTheLoopMakes) {
  constexpr std::int64_t total = 23;
  for (const Interval interval :
       {Interval{}, {.updates = 1}, {.updates = 5}, {.updates = 99}, {.share_of_run = 0.3}, {.is_epoch = true}}) {
    const Cadence cadence(interval, /*steps_per_epoch=*/6, total);
    for (std::int64_t start = 0; start <= total; ++start) {
      for (std::int64_t last = 0; last <= total; ++last) {
        std::int64_t saves = 0;
        for (std::int64_t step = start + 1; step <= last; ++step) saves += step == last || cadence.is_due(step) ? 1 : 0;
        ASSERT_EQ(cadence.count(start, last), saves) << "from " << start << " to " << last;
      }
    }
  }
}

}  // namespace
}  // namespace keel
