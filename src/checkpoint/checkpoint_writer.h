#pragma once

#include "checkpoint/checkpoint.h"

namespace keel {

/// Saves a run's checkpoints into `parent`, and keeps the newest `keep`. All ranks make the same calls.
class CheckpointWriter {
 public:
  CheckpointWriter(fs::path parent, std::int64_t keep, const ModelFiles& model_files, Engine& engine,
                   const World& world);

  /// Begins to save the engine's state as it is now.
  void start(const CheckpointLabel& label);
  /// Returns once the weights and the optimizer's state may change again.
  void release_state();
  /// Commits a save that has ended. Call it after every update.
  void poll();
  /// Returns once the last save is committed.
  void finish();

 private:
  fs::path parent_;
  std::int64_t keep_;
  const ModelFiles& model_files_;
  Engine& engine_;
  const World& world_;
};

}  // namespace keel
