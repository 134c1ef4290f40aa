#pragma once

#include "config/run_file.h"
#include "data/audit/run_audit.h"
#include "data/compose/shares.h"

namespace keel {

/// Opens each source of the setting `key` whole, as records or as Megatron data, and adds it to `audit`. An exhaustive
/// audit notes a fault, and leaves that source out.
Shares open_sources(const RunFile& run, SettingKey key, const DataSources& sources, const DatasetOptions& options,
                    Reporter& reporter, RunAudit& audit);

/// Warns of each setting that is made for a kind of data which the run does not have.
void warn_of_idle_settings(const RunFile& run, Reporter& reporter);

/// What the run asks of the end token in Megatron data. It loads the tokenizer only if that is anything.
megatron::EndRule read_end_rule(const RunFile& run, const DatasetOptions& options, Reporter& reporter);

}  // namespace keel
