#pragma once

#include "data/audit/run_audit.h"
#include "run/prepared_run.h"

namespace keel {

/// `keel check`, a dry run: what training would make of the data, with that many `samples` shown. It throws at a fault
/// in the settings or the model, and lists those in the data. With no `ranks`, it checks what holds for any number.
RunAudit check_run(PreparedRun& prepared, std::optional<std::int64_t> ranks, std::int64_t samples);

}  // namespace keel
