#pragma once

#include "train/rank_context.h"

namespace keel {

/// `keel doctor`: prints what the ranks run on, tries a collective, and fails if anything is amiss. All ranks call it.
void examine_ranks(const RankContext& context);

}  // namespace keel
