#pragma once

#include <span>
#include <vector>

#include "data/dataset.h"
#include "nn/block.h"
#include "nn/model.h"

namespace keel {

/// MFU: the operations that an update's matrix products need, over what the ranks could do at most. Work that is
/// repeated to save memory does not count.
class MfuMeter {
 public:
  /// `peak_rate` is in operations a second over all ranks, or 0 if it is unknown.
  MfuMeter(const Model& model, double peak_rate, bool trains = true);

  /// On the same ranks, for a pass of that model that has no backward pass.
  MfuMeter for_forward_pass(const Model& model) const { return {model, peak_rate_, /*trains=*/false}; }

  double operations(SampleSize sample) const;
  /// For a batch with that many `targets` in all. 0 if the peak is unknown.
  double of(std::span<const SampleSize> samples, std::int64_t targets, double seconds) const;

 private:
  double peak_rate_;
  double per_token_ = 0;
  double per_target_ = 0;
  std::map<std::int64_t, double> per_key_;  // by window
};

}  // namespace keel
