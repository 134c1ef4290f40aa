#pragma once

#include "data/compose/shares.h"

namespace keel {

/// Says which shares are not used whole when `purpose`, such as "training", takes `taken` samples of their mixture.
void report_coverage(const Shares& shares, std::int64_t taken, std::int64_t seq_length, std::string_view purpose,
                     Reporter& reporter);

}  // namespace keel
