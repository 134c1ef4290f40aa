#pragma once

#include <span>

#include "data/audit/audit.h"

namespace keel {

/// The records of each source that an earlier source has too, with the files of all of them. Sources for training
/// come first. The result is cached, as the sources' own audits are. Null if fewer than two have been read.
std::shared_ptr<const Audit> find_overlaps(std::span<const SourceAudit> sources, const fs::path& cache_folder);

}  // namespace keel
