#pragma once

#include <string>

#include "checkpoint/manifest.h"
#include "config/run_file.h"

// Changes that a run may take as it resumes. Its identity keeps the values that it began with, as runs that began from
// it know it by those, and holds the latest beside them.
namespace keel {

/// Whether the key of an identity is that of a latest value.
bool is_latest(const std::string& key);

/// With the latest values in the place of the first.
RunIdentity as_last_trained(RunIdentity identity);

void record_length(RunIdentity& identity, std::int64_t updates);

/// `stored`, with the settings that steer a run, and its length, as `now` has them.
RunIdentity steered(RunIdentity stored, const RunIdentity& now);

/// The changes of those settings, and to a shorter length, in words; empty if there are none. It refuses them unless
/// `train.allow_changes` is set.
std::string admit_changes(const RunIdentity& stored, const RunIdentity& now, const RunFile& run);

}  // namespace keel
