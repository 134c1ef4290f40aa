#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "config/run_config.h"

namespace keel {

/// Numbers that a checkpoint keeps, by name.
using SavedNumbers = std::map<std::string, double>;

/// 0 if it was not saved.
double saved_number(const SavedNumbers& saved, const std::string& name);

/// The factor on the loss that keeps fp16 gradients from underflowing, with Megatron-LM's and DeepSpeed's
/// arithmetic. In other precisions it is always 1.
class LossScaler {
 public:
  /// Goes on from what store() left in `saved`, unless `config.initial` has changed since.
  LossScaler(const LossScalingConfig& config, Precision precision, const SavedNumbers& saved);
  void store(SavedNumbers& saved) const;

  double scale() const { return scale_; }
  bool is_dynamic() const { return is_dynamic_; }
  bool can_fall() const { return is_dynamic_ && scale_ > config_.minimum; }
  /// A gradient that is not finite at this scale is not the scaling's fault.
  double harmless_scale() const;

  void count_overflow();
  void count_clean_update();

 private:
  LossScalingConfig config_;
  bool is_dynamic_;
  double scale_ = 1;
  std::int64_t clean_updates_ = 0;
  std::int64_t overflows_ = 0;  // towards the hysteresis
};

}  // namespace keel
