#pragma once

#include <cstdint>

#include "config/run_config.h"

namespace keel {

/// The rate of update `step`, counted from 1, in a run of `total_steps`. As in transformers and Megatron-LM, it is
/// the curve's value before the update, so a warm-up starts at 0.
double learning_rate(const ScheduleConfig& schedule, double peak, std::int64_t step, std::int64_t total_steps);

/// The factor that brings a gradient of that norm within `clip`; 0 means no clipping.
double clipping_factor(double norm, double clip);

}  // namespace keel
