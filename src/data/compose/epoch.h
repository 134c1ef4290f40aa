#pragma once

#include "config/run_file.h"
#include "data/compose/shares.h"

// How much of the training data an epoch holds.
namespace keel {

/// Applies `data.max_samples`. A share that it leaves empty is removed.
void keep_first_samples(Shares& shares, const RunFile& run);

std::int64_t epoch_samples(const Shares& shares, EpochEnd end, std::int64_t seq_length);

}  // namespace keel
