#pragma once

#include "checkpoint/verification.h"

// The checkpoint that an output folder stands for: its newest, unless the run ended there and chose an earlier one.
namespace keel {

/// For a run that has ended at update `last`. One rank calls it.
void record_chosen_step(const fs::path& output_folder, std::int64_t chosen, std::int64_t last);

/// As open_newest_checkpoint(), but that one.
std::optional<Checkpoint> open_chosen_checkpoint(const fs::path& output_folder, const World& world, Reporter& reporter);

}  // namespace keel
