#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "base/files.h"

// The folders in a run's checkpoints/. Only the run that holds the output folder's lock may change them.
namespace keel {

constexpr const char* checkpoints_name = "checkpoints";

fs::path checkpoint_folder(const fs::path& parent, std::int64_t step);
/// Where a checkpoint lies while it is being written or removed.
fs::path unfinished_folder(const fs::path& parent, std::int64_t step);

/// The steps of the committed checkpoints in `parent`, oldest first.
std::vector<std::int64_t> list_checkpoints(const fs::path& parent);

/// Gives the unfinished folder its final name, in the place of any checkpoint that has it.
void commit_checkpoint(const fs::path& parent, std::int64_t step);

void remove_unfinished_checkpoints(const fs::path& parent);

/// The checkpoints that stay.
struct Retention {
  std::int64_t newest = 0;  ///< 0 keeps all.
  std::set<std::int64_t> others;
};

void prune_checkpoints(const fs::path& parent, const Retention& kept);

/// Gives a damaged checkpoint a name under which it is neither read nor pruned, and returns that.
fs::path set_checkpoint_aside(const fs::path& parent, std::int64_t step);

}  // namespace keel
