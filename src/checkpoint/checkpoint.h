#pragma once

#include <map>
#include <string>

#include "checkpoint/manifest.h"
#include "checkpoint/model_files.h"
#include "checkpoint/stored_tensors.h"
#include "comm/world.h"
#include "engine/engine.h"

namespace keel {

/// A saved training state, which any layout can read.
class Checkpoint {
 public:
  /// Reads the manifest and the shards' headers, and refuses them unless they agree. It compares no checksum:
  /// verification.h does.
  explicit Checkpoint(const fs::path& folder);

  const fs::path& folder() const { return folder_; }
  const CheckpointLabel& label() const { return manifest_.label; }
  const std::map<std::string, Shape>& shapes() const { return manifest_.shapes; }
  ModelFiles model_files() const;

  /// By the names of the parameters.
  const StoredTensors& weights() const { return slots_.at(StatePiece::weights_slot); }
  /// Fills the weights and any optimizer state that this rank holds. It does not communicate.
  void load_into(ModelState& state) const;

 private:
  void add_shard(const std::string& name);

  fs::path folder_;
  Manifest manifest_;
  std::map<std::string, StoredTensors> slots_;
};

/// Whether it was written as a checkpoint, whatever has become of it.
bool is_checkpoint_folder(const fs::path& folder);

/// "slot/parameter@8,0": the tensor, and the corner of the box in it. The entry's shape gives the rest.
std::string shard_entry_name(const StatePiece& piece);

}  // namespace keel
