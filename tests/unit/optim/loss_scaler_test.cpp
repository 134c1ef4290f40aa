#include "optim/loss_scaler.h"

#include <gmock/gmock.h>

#include <string_view>
#include <vector>

namespace keel {
namespace {

using testing::Each;
using testing::ElementsAre;

/// The scale after each update: 'x' overflows, and '.' does not. Every update is made by a resumed scaler.
std::vector<double> scales_after(std::string_view updates, const LossScalingConfig& config,
                                 Precision precision = Precision::fp16) {
  std::vector<double> scales;
  SavedNumbers saved;
  for (const char update : updates) {
    LossScaler scaler(config, precision, saved);
    update == 'x' ? scaler.count_overflow() : scaler.count_clean_update();
    scaler.store(saved);
    scales.push_back(scaler.scale());
  }
  return scales;
}

TEST(LossScaler, OnlyDoublingRefillsTheHysteresis) {
  EXPECT_THAT(scales_after("x.x.x...xx", {.initial = 64, .window = 3, .hysteresis = 2}),
              ElementsAre(64, 64, 32, 32, 16, 16, 16, 32, 32, 16));
}

TEST(LossScaler, ConsecutiveHysteresisIsRefilledByEveryCleanUpdate) {
  EXPECT_THAT(scales_after("x.x.xxx", {.initial = 64, .hysteresis = 2, .consecutive_hysteresis = true}),
              ElementsAre(64, 64, 64, 64, 64, 32, 16));
}

TEST(LossScaler, StopsAtItsMinimum) {
  EXPECT_THAT(scales_after("xxxx", {.initial = 0.5, .minimum = 0.1, .hysteresis = 1}),
              ElementsAre(0.25, 0.125, 0.1, 0.1));
}

TEST(LossScaler, MovesOnlyIfDynamicAndInFp16) {
  EXPECT_THAT(scales_after("xxx...", {.fixed = 128, .window = 1}), Each(128));
  EXPECT_THAT(scales_after("xxx...", {.fixed = 128, .window = 1}, Precision::bf16), Each(1));
}

TEST(LossScaler, ANewInitialScaleReplacesTheSavedOne) {
  LossScaler scaler({.initial = 64, .hysteresis = 1}, Precision::fp16, {});
  scaler.count_overflow();
  SavedNumbers saved;
  scaler.store(saved);
  EXPECT_EQ(LossScaler({.initial = 64}, Precision::fp16, saved).scale(), 32);
  EXPECT_EQ(LossScaler({.initial = 1024}, Precision::fp16, saved).scale(), 1024);
}

}  // namespace
}  // namespace keel
