#pragma once

#include "config/run_file.h"
#include "data/audit/run_audit.h"
#include "data/compose/cached_index.h"
#include "data/compose/shares.h"

namespace keel {

struct Division {
  Shares train;
  Shares eval;
  Shares test;
  /// What it was found from. While they are open they stay in the cache, for the run's other processes.
  std::vector<std::shared_ptr<const CachedIndex>> tables;
};

bool holds_out_validation(const DataConfig& data);
bool holds_out_test(const DataConfig& data);

/// Applies `data.split` or `data.eval_size` to the sources of `data.train`, which come first in `audit`. No record ends
/// up on two sides.
Division divide(Shares sources, const RunFile& run, const RunAudit& audit, const DatasetOptions& options,
                Reporter& reporter);

}  // namespace keel
