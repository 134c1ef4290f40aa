#pragma once

#include <cstdint>

#include "config/run_config.h"
#include "config/setting_key.h"

namespace keel {

/// How far a run is, before an update.
struct Elapsed {
  std::int64_t steps = 0;
  std::int64_t applied_updates = 0;  ///< The steps that were not skipped.
  std::int64_t total_steps = 0;      ///< In the whole run.
};

/// The rate of the next update. docs/reference/optimizers.md gives the formulas.
double learning_rate(const RunConfig& config, const Elapsed& elapsed);

double weight_decay(const OptimizerConfig& optimizer, const Elapsed& elapsed);

/// The factor that brings a gradient of that norm within `clip`; 0 means no clipping.
double clipping_factor(double norm, double clip);

/// Those that the rate's and the weight decay's schedules do not read.
std::vector<IdleSetting> idle_schedule_settings(const RunConfig& config);

}  // namespace keel
