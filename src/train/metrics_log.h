#pragma once

#include <string>

#include "base/files.h"
#include "train/observer.h"

namespace keel {

/// metrics.jsonl: a line for each update and each evaluation.
class MetricsLog {
 public:
  /// Keeps the lines up to `resumed_step`. Later ones are of updates that will be made again.
  MetricsLog(const fs::path& path, std::int64_t resumed_step);

  void add_update(const UpdateMetrics& metrics);
  void add_evaluation(std::int64_t step, double loss);
  /// Call it before a checkpoint is committed, so that no line that the checkpoint counts on can be lost.
  void sync() { file_.sync(); }

 private:
  File file_;
};

/// The shortest text that reads back as the same number, or "null" if it is not finite.
std::string json_number(double value);

}  // namespace keel
