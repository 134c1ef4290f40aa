#include "optim/loss_scaler.h"

#include <algorithm>
#include <cmath>

namespace keel {

double saved_number(const SavedNumbers& saved, const std::string& name) {
  const auto entry = saved.find(name);
  return entry == saved.end() ? 0 : entry->second;
}

LossScaler::LossScaler(const LossScalingConfig& config, Precision precision, const SavedNumbers& saved)
    : config_(config), is_dynamic_(precision == Precision::fp16 && config.fixed == 0) {
  if (precision == Precision::fp16) scale_ = is_dynamic_ ? config.initial : config.fixed;
  if (!is_dynamic_ || saved_number(saved, "scaler.initial") != config.initial) return;
  scale_ = std::max(config.minimum, saved_number(saved, "scaler.scale"));
  clean_updates_ = std::llround(saved_number(saved, "scaler.clean_updates"));
  overflows_ = std::llround(saved_number(saved, "scaler.overflows"));
}

void LossScaler::store(SavedNumbers& saved) const {
  if (!is_dynamic_) return;
  saved["scaler.initial"] = config_.initial;
  saved["scaler.scale"] = scale_;
  saved["scaler.clean_updates"] = static_cast<double>(clean_updates_);
  saved["scaler.overflows"] = static_cast<double>(overflows_);
}

double LossScaler::harmless_scale() const { return std::min(1.0, is_dynamic_ ? config_.minimum : scale_); }

void LossScaler::count_overflow() {
  if (!is_dynamic_) return;
  clean_updates_ = 0;
  if (++overflows_ >= config_.hysteresis) scale_ = std::max(scale_ / 2, config_.minimum);
}

void LossScaler::count_clean_update() {
  if (!is_dynamic_) return;
  if (config_.consecutive_hysteresis) overflows_ = 0;
  if (++clean_updates_ < config_.window) return;
  clean_updates_ = overflows_ = 0;
  scale_ *= 2;
}

}  // namespace keel
