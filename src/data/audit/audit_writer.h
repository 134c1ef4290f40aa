#pragma once

#include <set>

#include "data/audit/audit.h"

namespace keel {

/// Gathers a source's findings in flat memory, and finds its duplicates.
class AuditWriter {
 public:
  /// Unless the audit `is_exhaustive`, the first broken record is an error.
  AuditWriter(const fs::path& entry, std::vector<fs::path> files, bool is_exhaustive);

  void add(const Finding& finding);
  void add(FindingKind kind, const Place& place, std::string_view problem);
  void add_length(std::int64_t tokens) { header_.lengths.add(tokens); }
  /// For each record that is trained on.
  void add_digest(std::uint64_t hash, const Place& place) { digests_.add({hash, place}); }
  void add_broken(const Place& place, std::string_view problem);
  /// Tells of a record that stops training, though it is not broken. An exhaustive audit only counts it.
  void refuse(const Place& place, std::string_view problem);

  /// The broken and the refused records so far.
  std::int64_t refusals() const { return refusals_; }
  /// The error for a source that has some. It tells of the first.
  [[nodiscard]] Error refusal(std::string_view source) const;
  /// With `keeps`, it becomes the cache's entry; otherwise it lasts as long as the result.
  std::shared_ptr<const Audit> finish(bool keeps);

 private:
  void write_tables(File& file);

  fs::path entry_;
  std::vector<fs::path> files_;
  bool is_exhaustive_;
  AuditHeader header_;
  ExternalSorter<RecordDigest> digests_;
  ExternalSorter<Finding> findings_;
  std::optional<DraftFile> messages_;
  std::set<std::string, std::less<>> unused_fields_;
  std::int64_t refusals_ = 0;
  std::string first_refusal_;
};

}  // namespace keel
