#pragma once

#include <atomic>
#include <functional>
#include <future>

#include "checkpoint/checkpoint.h"
#include "checkpoint/checkpoint_folders.h"
#include "checkpoint/weights/carried_tensors.h"

namespace keel {

/// Saves a run's checkpoints into `parent`. A thread writes the state from where it lies,
/// while the next gradients are computed. All ranks make the same calls, and all throw if a save fails on any.
class CheckpointWriter {
 public:
  /// `require_parent` throws if that folder is no longer this run's. Any thread may call it.
  CheckpointWriter(
      fs::path parent, const ModelFiles& model_files, const CarriedTensors& carried, Engine& engine, const World& world,
      std::function<void()> require_parent = [] {});
  CheckpointWriter(const CheckpointWriter&) = delete;
  CheckpointWriter& operator=(const CheckpointWriter&) = delete;
  /// Gives up a save that is under way.
  ~CheckpointWriter();

  /// Finishes the last save, and begins to save the engine's state as it is now. Old ones then go, unless `kept`.
  void start(const CheckpointLabel& label, Retention kept = {});
  /// Returns once the weights and the optimizer's state may change again. It does not communicate.
  void release_state();
  /// Whether this rank's thread is still writing or committing. It does not communicate.
  bool is_busy() const;
  /// Takes a save that is under way to its next stage, as from writing to committing. It waits while any rank is busy.
  void advance();
  /// Returns once the last save is committed.
  void finish();

 private:
  enum class Stage { idle, writing, committing };

  void in_background(Stage stage, std::function<std::string()> work);
  /// On the first rank, every rank's result. All throw if any has failed.
  std::vector<std::string> collect(const std::string& own_outcome) const;
  std::int64_t step() const { return manifest_.label.position.step; }

  /// After making folders, which may by now lie in another run's output.
  void withdraw_unless_held() const;

  // The thread's work.
  FileDigest write_own_files(std::promise<void> state_is_read) const;
  void commit(std::vector<FileDigest> shards) const;

  fs::path parent_;
  std::function<void()> require_parent_;
  Retention kept_;
  const ModelFiles& model_files_;
  const CarriedTensors& carried_;
  mutable std::optional<FileDigest> carried_digest_;  // from the thread's last writing
  const World& world_;
  std::vector<StatePiece> pieces_;
  Tensor staging_;  // for pieces on an accelerator
  Manifest manifest_;
  ModelFiles index_;  // on the first of several ranks
  Stage stage_ = Stage::idle;
  std::atomic<bool> is_given_up_ = false;
  std::future<void> state_is_read_;
  std::shared_future<std::string> outcome_;
};

}  // namespace keel
