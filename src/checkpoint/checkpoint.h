#pragma once

#include <map>
#include <string>
#include <vector>

#include "checkpoint/model_files.h"
#include "checkpoint/stored_tensors.h"
#include "comm/world.h"
#include "engine/engine.h"

// docs/checkpoints.md describes the format.
namespace keel {

/// How far a run is. The learning rate, the data position and all randomness follow from `step`.
struct RunPosition {
  std::int64_t step = 0;
  std::int64_t applied_updates = 0;  ///< Those that were not skipped.
  std::int64_t non_finite_in_a_row = 0;
  std::map<std::string, double> guards;  ///< What the guards against bad numbers remember, by name.
};

/// What makes a run the run it is: values by name.
using RunIdentity = std::map<std::string, std::string>;

struct CheckpointLabel {
  RunPosition position;
  RunIdentity identity;
  Precision precision = Precision::fp32;
};

/// A saved training state, which any layout can read.
class Checkpoint {
 public:
  /// Reads the manifest and the shards' headers. Refuses a checkpoint that is not whole.
  explicit Checkpoint(const fs::path& folder);

  const fs::path& folder() const { return folder_; }
  const CheckpointLabel& label() const { return label_; }
  const std::map<std::string, Shape>& shapes() const { return shapes_; }
  ModelFiles model_files() const;

  void read_weights(const std::string& name, const Box& box, const Tensor& into) const;
  /// Fills the weights and any optimizer state that this rank holds. It does not communicate.
  void load_into(ModelState& state) const;

 private:
  void add_shard(const fs::path& path);

  fs::path folder_;
  CheckpointLabel label_;
  std::map<std::string, Shape> shapes_;
  StoredTensors tensors_;
};

/// All ranks write their own pieces at once. The checkpoint appears in `parent` whole, or not at all.
void save_checkpoint(const fs::path& parent, const CheckpointLabel& label, const ModelFiles& model_files,
                     Engine& engine, const World& world);

fs::path checkpoint_folder(const fs::path& parent, std::int64_t step);

/// The steps of the committed checkpoints in `parent`, oldest first.
std::vector<std::int64_t> list_checkpoints(const fs::path& parent);

/// Removes unfinished checkpoints, and all but the newest `keep` others; 0 keeps all.
void prune_checkpoints(const fs::path& parent, std::int64_t keep);

}  // namespace keel
