#pragma once

#include "data/audit/audit.h"
#include "data/dataset.h"
#include "data/dataset_options.h"

namespace keel {

/// As in dataset.h, and it leaves its findings in `audit`, also when it goes on to refuse the source for them.
std::unique_ptr<Dataset> open_dataset(const DataSource& source, const DatasetOptions& options, Reporter& reporter,
                                      SourceAudit& audit);

}  // namespace keel
