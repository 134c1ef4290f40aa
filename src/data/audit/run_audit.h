#pragma once

#include "data/audit/descriptions.h"
#include "data/audit/shown_sample.h"

namespace keel {

/// The audits of all the sources of a run.
struct RunAudit {
  bool is_exhaustive = false;  ///< See SourceAudit. It also goes on to the next source after a fault.
  AuditSettings settings;
  std::vector<SourceAudit> sources;
  std::shared_ptr<const Audit> overlaps;  ///< Between the sources. optional
  std::vector<std::string> faults;        ///< Why sources were refused, in an exhaustive audit.
  std::vector<ShownSample> samples;       ///< The first of the training data.
};

}  // namespace keel
