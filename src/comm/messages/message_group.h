#pragma once

#include "comm/group.h"
#include "comm/messages/progress.h"

namespace keel::messages {

/// Collectives built from the sends and receives of the lane's channel. MPI's own non-blocking reductions know no
/// 16-bit floats, do not fix the order of a sum, and take scratch memory that keel cannot count.
std::unique_ptr<Group> make_group(int rank, int size, Progress& progress, Lane& lane);

}  // namespace keel::messages
