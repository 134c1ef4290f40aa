#pragma once

#include "train/generation_options.h"
#include "train/inputs.h"

namespace keel {

/// `keel generate`: continues the prompt with the run's `model`, on one rank. The observer gets the new text as it
/// grows.
void generate(const RankContext& context, const GenerationOptions& options);

}  // namespace keel
