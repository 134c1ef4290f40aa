#include "data/audit/audit.h"

#include <bit>
#include <numeric>

namespace keel {
namespace {

constexpr std::int64_t header_bytes = sizeof(AuditHeader);

/// Takes the header's tables from the file's size one by one, so that no damaged count can overflow a sum.
bool fills_exactly(const AuditHeader& header, std::int64_t size) {
  std::int64_t left = size - header_bytes;
  const auto take = [&left](std::int64_t rows, std::int64_t row_bytes) {
    if (rows < 0 || rows > left / row_bytes) return false;
    left -= rows * row_bytes;
    return true;
  };
  const auto take_findings = [&](std::int64_t rows) { return take(rows, sizeof(Finding)); };
  return take(header.digests, sizeof(RecordDigest)) && std::ranges::all_of(header.findings, take_findings) &&
         left == header.message_bytes;
}

}  // namespace

void Lengths::add(std::int64_t length) {
  ++bins[std::bit_width(static_cast<std::uint64_t>(std::max<std::int64_t>(length, 1) - 1))];
  shortest = records == 0 ? length : std::min(shortest, length);
  longest = std::max(longest, length);
  tokens += length;
  ++records;
}

std::shared_ptr<const Audit> Audit::open(const fs::path& entry, std::vector<fs::path> files) {
  std::optional<File> found = open_entry(entry);
  if (!found) return nullptr;
  File& file = *found;
  if (file.size() < header_bytes) return nullptr;
  AuditHeader header;
  file.read_at(0, &header, header_bytes);
  if (header.magic != AuditHeader{}.magic || header.version != audit_version ||
      header.checksum != checksum_of(header) || !fills_exactly(header, file.size())) {
    return nullptr;
  }
  return std::make_shared<const Audit>(std::move(file), std::move(files), header);
}

Audit::Audit(File file, std::vector<fs::path> files, const AuditHeader& header)
    : file_(std::move(file)), files_(std::move(files)), header_(header) {}

Error Audit::damaged() const {
  return failure("the cached audit {} is damaged. Delete that file, and keel will build it again.",
                 file_.path().string());
}

void Audit::check(const Place& place) const {
  if (place.file < 0 || place.file >= std::ssize(files_) || place.line < 0) throw damaged();
}

std::int64_t Audit::findings_offset(std::size_t kind) const {
  const std::int64_t before = std::reduce(header_.findings.begin(), header_.findings.begin() + kind);
  return header_bytes + header_.digests * std::int64_t{sizeof(RecordDigest)} + before * std::int64_t{sizeof(Finding)};
}

void Audit::for_each(FindingKind kind, const std::function<void(const Finding&)>& visit, std::int64_t most) const {
  TableCursor<Finding> table(file_, findings_offset(static_cast<std::size_t>(kind)), std::min(most, count(kind)));
  while (const std::optional<Finding> finding = table.next()) {
    if (finding->checksum != checksum_of(*finding) || finding->kind != kind) throw damaged();
    check(finding->place);
    check(finding->original);
    visit(*finding);
  }
}

std::string Audit::problem(const Finding& broken) const {
  const Range range = broken.problem;
  if (range.begin < 0 || range.end < range.begin || range.end > header_.message_bytes) throw damaged();
  std::string text(range.size(), '\0');
  file_.read_at(findings_offset(finding_kinds) + range.begin, text.data(), range.size());
  return text;
}

TableCursor<RecordDigest> Audit::digests(std::int64_t readers) const {
  return {file_, header_bytes, header_.digests, readers};
}

}  // namespace keel
