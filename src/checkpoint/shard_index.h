#pragma once

#include <functional>

#include "checkpoint/manifest.h"
#include "engine/parameters/partition.h"

// Says which shards hold which elements, in a size that does not depend on the number of data ranks. It is JSON Lines,
// so that a reader keeps only what it needs. docs/reference/checkpoints.md describes it.
namespace keel {

/// Among a checkpoint's model files.
constexpr const char* shard_index_name = "keel_index.jsonl";

/// The first line.
std::string shard_index_heading();
/// The line for a box of the tensor `name`.
std::string shard_index_line(const std::string& name, bool is_extra, const Partition& partition);

using PartitionVisitor = std::function<void(const std::string& name, bool is_extra, const Partition&)>;

/// Throws DamagedCheckpoint at a line that names a tensor, a box or a shard that the manifest lacks.
void read_shard_index(const fs::path& folder, const Manifest& manifest, const PartitionVisitor& visit);

}  // namespace keel
