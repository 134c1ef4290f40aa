#pragma once

#include "base/registry.h"
#include "data/dataset_options.h"

namespace keel {

void add_built_in_providers(Registry& registry);

DataRequest request_for(const DataSource& source, const DatasetOptions& options, Reporter& reporter,
                        SourceAudit& audit);

}  // namespace keel
