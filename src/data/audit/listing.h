#pragma once

#include <functional>
#include <string_view>

#include "data/audit/run_audit.h"

// What `keel check` prints. A listing may be larger than memory, so it is handed over in pieces.
namespace keel {

using TextSink = std::function<void(std::string_view)>;

/// A line for every finding, then each source's histogram and counts, and the samples.
void list_audit(const RunAudit& audit, const TextSink& sink);

/// The same as one JSON object, with a finding on each line. docs/reference/output.md gives its keys.
void list_audit_as_json(const RunAudit& audit, const TextSink& sink);

}  // namespace keel
