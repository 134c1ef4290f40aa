#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/files.h"

namespace keel {

constexpr const char* incidents_name = "incidents.jsonl";

/// Something that the guards found. docs/reference/output.md describes the fields.
struct Incident {
  std::int64_t step = 0;
  std::string kind;
  std::string event;    ///< What happened, as a sentence.
  std::string finding;  ///< Where it started, and what to try.
  std::string block;
  std::string pass;
  std::vector<std::string> records;  ///< As "file:line".

  std::string message() const { return event + " " + finding; }
};

/// The incidents of a run, a line each. The file appears with the first. Unlike metrics.jsonl it is never cut
/// back to a checkpoint, since it must still explain a rollback afterwards.
class IncidentLog {
 public:
  /// A run that `starts_anew` drops what an earlier attempt left.
  IncidentLog(const fs::path& output_folder, bool starts_anew);

  /// An update that is made again meets the same incident, which is written once.
  void add(const Incident& incident);

 private:
  fs::path path_;
  std::set<std::uint64_t> written_;  // the lines' hashes
};

}  // namespace keel
