#pragma once

#include "train/guards/trace.h"

namespace keel {

/// Attention spreads a bad value to earlier rows of its sample too, as 0 x NaN is NaN, and a packed sample holds
/// several records. For a `fault` in a layer's forward pass on such samples, this replays ever shorter beginnings of
/// them to find the tokens that cause it. `samples` is the batch of update `step`. All ranks call it.
void pinpoint(Fault& fault, Trainer& trainer, const World& world, const BatchFeed& feed, const Dataset& dataset,
              std::span<const std::int64_t> samples, std::int64_t step);

}  // namespace keel
