#include "data/audit/overlaps.h"

#include <utility>

#include "data/audit/audit_writer.h"

namespace keel {

std::shared_ptr<const Audit> find_overlaps(std::span<const SourceAudit> sources, const fs::path& cache_folder) {
  struct Part {
    const Audit& audit;
    bool trains;
    std::int64_t first_file;
  };
  std::vector<Part> parts;
  std::vector<fs::path> files;
  Hasher key;
  key.add_field("overlaps");
  for (const SourceAudit& source : sources) {
    if (!source.findings) continue;
    parts.push_back({*source.findings, source.setting == "data.train", std::ssize(files)});
    files.insert(files.end(), source.findings->files().begin(), source.findings->files().end());
    key.add_field(source.setting).add_field(std::ssize(files));
    key.add_field(static_cast<std::int64_t>(source.findings->header().digests_hash));
  }
  if (parts.size() < 2) return nullptr;
  const fs::path entry = cache_folder / (key.digest() + ".audit");
  if (auto cached = Audit::open(entry, files)) return cached;

  std::vector<TableCursor<RecordDigest>> tables;
  tables.reserve(parts.size());
  for (const Part& part : parts) tables.push_back(part.audit.digests(std::ssize(parts)));
  AuditWriter writer(entry, files, false);
  // A source has each hash once, and the group of one hash is ordered by place, not by source.
  std::vector<std::pair<std::size_t, Place>> group;
  std::uint64_t hash = 0;
  const auto settle_group = [&] {
    std::ranges::sort(group, {}, [](const auto& member) { return member.first; });
    for (std::size_t i = 1; i < group.size(); ++i) {
      const bool leaks = parts[group.front().first].trains && !parts[group[i].first].trains;
      writer.add({.kind = leaks ? FindingKind::in_training : FindingKind::duplicate,
                  .place = group[i].second,
                  .original = group.front().second});
    }
    group.clear();
  };
  merge_tables(std::move(tables), [&](RecordDigest digest, std::size_t part) {
    if (std::exchange(hash, digest.hash) != digest.hash) settle_group();
    parts[part].audit.check(digest.place);
    digest.place.file += parts[part].first_file;
    group.emplace_back(part, digest.place);
  });
  settle_group();
  return writer.finish(true);
}

}  // namespace keel
