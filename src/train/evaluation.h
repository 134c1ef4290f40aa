#pragma once

#include "train/batch_feed.h"

namespace keel {

/// A global batch at a time, so that its memory does not grow with the dataset.
Evaluation evaluate(Trainer& trainer, const BatchFeed& feed, const Dataset& dataset,
                    std::optional<std::int64_t> most_batches);

}  // namespace keel
