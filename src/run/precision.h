#pragma once

#include <optional>
#include <string>

#include "config/run_file.h"

// What `train.precision: auto` comes to.
namespace keel {

struct PrecisionTarget {
  /// The command goes on from the checkpoints in `output.dir`, if there are any.
  bool resumes = true;
  /// An accelerator with bf16, or else a CPU, that a plan takes in place of the run's device.
  std::optional<bool> is_accelerator;
};

/// Replaces `auto` with the precision of the run's newest checkpoint or, failing that, with the device's best. Call it
/// after load_plugins(), and before the device is opened.
void settle_precision(RunFile& run, const PrecisionTarget& target = {});

/// Whether settle_precision() chose it.
bool precision_was_chosen(const RunFile& run);

/// "fp16", or "bf16 (auto, for this GPU)".
std::string describe_precision(const RunFile& run);

}  // namespace keel
