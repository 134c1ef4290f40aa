#pragma once

#include "base/reporter.h"
#include "config/run_file.h"

namespace keel {

enum class Needs { model, model_and_data };

/// Refuses settings that are missing, contradict each other, or ask for what keel cannot do.
void validate(const RunFile& run, Needs needs = Needs::model_and_data);

/// Warns of each setting that was given a value of its own but changes nothing in this run, in which ZeRO
/// shards over `shards` ranks. What a registry's entry or a schedule has no use for is `found_elsewhere`.
void warn_of_idle_settings(const RunFile& run, int shards, Reporter& reporter,
                           const std::vector<IdleSetting>& found_elsewhere = {});

}  // namespace keel
