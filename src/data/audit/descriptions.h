#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/reporter.h"
#include "config/run_config.h"
#include "data/audit/audit.h"

// Findings as the user reads them.
namespace keel {

/// The settings that the messages depend on.
struct AuditSettings {
  std::int64_t seq_length = 0;
  Unusable unusable = Unusable::skip;
};

/// What training does with a record.
enum class Fate { refused, skipped, truncated, kept };

std::vector<FindingKind> all_finding_kinds();
/// Such as "empty_answer".
std::string_view name_of(FindingKind kind);
std::string_view name_of(Fate fate);
Fate fate_of(FindingKind kind, Unusable unusable);

/// Whether the file is Megatron's, whose places are sequences.
bool holds_sequences(const fs::path& file);
/// "a.jsonl:3", "a.json:1 (record 3)" or "a.bin:sequence 2".
std::string describe_place(const Audit& audit, const Place& place);
/// What is the matter with one record.
std::string describe_finding(const Audit& audit, const Finding& finding, const AuditSettings& settings);
/// "skipped 20 records with an empty answer (see data.unusable)".
std::string describe_count(const Audit& audit, FindingKind kind, const AuditSettings& settings);

struct LengthBin {
  std::int64_t least = 0;
  std::int64_t most = 0;
  std::int64_t records = 0;
};

/// From the shortest record to the longest.
std::vector<LengthBin> length_bins(const Lengths& lengths);

/// A line of lengths, and a line for each kind of finding with its first places. `name` is the source's.
void summarise_audit(std::string_view name, const Audit& audit, const AuditSettings& settings, Reporter& reporter);

}  // namespace keel
