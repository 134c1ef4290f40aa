#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "checkpoint/manifest.h"
#include "checkpoint/model_files.h"
#include "checkpoint/stored_tensors.h"
#include "comm/world.h"
#include "engine/engine.h"

namespace keel {

/// A saved training state, which any layout can read. It goes through the shards one by one and keeps no index of
/// them, as that would grow with the ranks that wrote it.
class Checkpoint {
 public:
  /// Reads the manifest and the shards' headers, and refuses them unless they agree. It compares no checksum:
  /// verification.h does.
  explicit Checkpoint(const fs::path& folder);

  const fs::path& folder() const { return folder_; }
  const CheckpointLabel& label() const { return manifest_.label; }
  const std::map<std::string, Shape>& shapes() const { return manifest_.shapes; }
  const std::set<std::string>& frozen() const { return manifest_.frozen; }
  std::int64_t shards() const { return std::ssize(manifest_.shards); }
  /// The configs and the tokenizer.
  std::vector<fs::path> model_files() const;

  /// Where the weights of those parameters lie.
  StoredTensors weights(const std::set<std::string>& names) const;
  /// Fills the weights and any optimizer state that this rank holds. It does not communicate.
  void load_into(ModelState& state) const { fill(state.held_pieces()); }
  /// The same for some of them.
  void fill(const std::vector<StatePiece>& pieces) const;

 private:
  using BoxVisitor = std::function<void(const std::string& slot, const std::string& name, const StoredBox&)>;

  void for_each_box(const BoxVisitor& visit) const;
  void visit_shard(const std::string& shard, const BoxVisitor& visit) const;
  /// Null unless the manifest says that the slot holds that tensor.
  const Shape* shape_in(const std::string& slot, const std::string& name) const;

  fs::path folder_;
  Manifest manifest_;
};

/// Whether it was written as a checkpoint, whatever has become of it.
bool is_checkpoint_folder(const fs::path& folder);

/// "slot/parameter@8,0": the tensor, and the corner of the box in it. The entry's shape gives the rest.
std::string shard_entry_name(const StatePiece& piece);

}  // namespace keel
