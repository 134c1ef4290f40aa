#pragma once

#include <optional>

#include "checkpoint/checkpoint.h"

namespace keel {

struct ExportOptions {
  Precision precision = Precision::fp32;
  /// A model above this size is cut into several files. One tensor is never cut.
  std::int64_t file_bytes = 5'000'000'000;
};

/// Writes the checkpoint's weights as a Hugging Face folder, a few megabytes at a time. The ranks share out the
/// files. `folder` appears whole or not at all; an earlier export there is replaced, and files added to it stay.
void export_model(const Checkpoint& checkpoint, const fs::path& folder, const ExportOptions& options,
                  const World& world);

/// The step from which `folder` was exported, if keel wrote it.
std::optional<std::int64_t> exported_step(const fs::path& folder);

}  // namespace keel
