#pragma once

#include "plan/job.h"

namespace keel {

/// The `train.micro_batch` beyond which the job would take more memory but no less time, so that a larger one runs in
/// pieces of this size. Empty if a larger one may always be faster. The data has no say, so a dry run knows it too.
std::optional<std::int64_t> largest_useful_piece(const Job& job);

}  // namespace keel
