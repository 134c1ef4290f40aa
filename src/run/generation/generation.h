#pragma once

#include <istream>

#include "run/generation/options.h"
#include "train/rank_context.h"

// Both use the run's `model`, on one rank. The observer gets the new text as it grows.
namespace keel {

/// `keel generate`: answers the prompt, or continues it.
void generate(const RankContext& context, const GenerationOptions& options);

/// `keel chat`: answers each line of `input`, until it ends. At a terminal it prompts for them.
void hold_chat(const RankContext& context, const GenerationOptions& options, std::istream& input, bool at_terminal);

}  // namespace keel
