#pragma once

#include <cstdint>

namespace keel {

/// One line of metrics.jsonl.
struct UpdateMetrics {
  std::int64_t step = 0;
  double loss = 0;
  double grad_norm = 0;  ///< Before clipping.
  double lr = 0;
  std::int64_t tokens = 0;
  double seconds = 0;
  bool skipped = false;
};

}  // namespace keel
