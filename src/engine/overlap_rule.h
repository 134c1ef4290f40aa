#pragma once

#include "device/device.h"
#include "nn/model.h"
#include "nn/pass.h"

namespace keel {

/// Says into how many pieces a layer cuts its exchanges. That follows from sizes alone, so all ranks that exchange
/// agree, and so does a rehearsal.
class OverlapRule {
 public:
  OverlapRule(const Model& model, const ParallelConfig& parallel, const Device& device);

  /// For weights that each product must first unpack or convert.
  void keep_products_whole() { cuts_products_ = false; }
  /// For a micro-batch of that capacity.
  Overlap for_rows(std::int64_t rows) const;

 private:
  ParallelConfig parallel_;
  std::int64_t width_ = 0;  // of the rows between layers
  bool sends_beside_;
  bool cuts_products_ = true;
};

}  // namespace keel
