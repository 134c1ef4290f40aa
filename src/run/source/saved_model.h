#pragma once

#include <optional>

#include "base/reporter.h"
#include "checkpoint/checkpoint.h"

namespace keel {

/// A model that is still in a checkpoint: `model.path` names one, or the output folder of another run.
class SavedModel {
 public:
  /// Empty if `path` is neither. It reads no weights, and does not communicate.
  static std::optional<SavedModel> find(const fs::path& path);

  /// Holds config.json and the tokenizer.
  fs::path files() const { return folder_ / model_files_name; }
  /// That of the newest checkpoint whose manifest is whole. open() may settle on an earlier one of the same run.
  const CheckpointLabel& label() const { return label_; }
  /// Whether the path stands for whichever checkpoint is the newest, or was chosen as the best.
  bool follows_a_run() const { return path_ != folder_; }

  /// Compares all its checksums. All ranks of `world` call it.
  Checkpoint open(const World& world, Reporter& reporter) const;

 private:
  SavedModel(fs::path path, fs::path folder);

  fs::path path_;
  fs::path folder_;
  CheckpointLabel label_;
};

}  // namespace keel
