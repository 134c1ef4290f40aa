#pragma once

#include "data/compose/views.h"

namespace keel {

/// The samples of `whole`, each with only the stretches that `kept` gives for it, which ascend and hold whole records
/// or their ends. If it gives none, the sample stays as it is.
std::unique_ptr<Dataset> excerpts(SharedDataset whole, std::function<std::vector<Range>(std::int64_t)> kept);

}  // namespace keel
