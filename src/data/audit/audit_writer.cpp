#include "data/audit/audit_writer.h"

#include <unistd.h>

#include <utility>

#include "base/random.h"
#include "base/text.h"

namespace keel {

AuditWriter::AuditWriter(const fs::path& entry, std::vector<fs::path> files, bool is_exhaustive)
    : entry_(entry), files_(std::move(files)), is_exhaustive_(is_exhaustive), digests_(entry), findings_(entry) {}

void AuditWriter::add(const Finding& finding) {
  ++header_.findings[static_cast<std::size_t>(finding.kind)];
  if (finding.kind == FindingKind::in_tail) header_.tail_tokens += finding.tokens;
  findings_.add(finding);
}

void AuditWriter::add_broken(const Place& place, std::string_view problem) {
  refuse(place, problem);
  add(FindingKind::broken, place, problem);
}

void AuditWriter::add(FindingKind kind, const Place& place, std::string_view problem) {
  // Records whose keys are themselves data would have no end of names.
  constexpr std::size_t most_fields = 1000;
  if (kind == FindingKind::unused_field &&
      (unused_fields_.size() == most_fields || !unused_fields_.emplace(problem).second))
    return;
  if (!messages_) messages_ = draft_entry(entry_);
  messages_->file().write(problem);
  const std::int64_t begin = std::exchange(header_.message_bytes, header_.message_bytes + std::ssize(problem));
  add({.kind = kind, .place = place, .problem = {begin, header_.message_bytes}});
}

void AuditWriter::refuse(const Place& place, std::string_view problem) {
  if (!is_exhaustive_) throw broken_record(files_[place.file], place, problem);
  if (refusals_++ == 0) first_refusal_ = broken_record(files_[place.file], place, problem).what();
}

Error AuditWriter::refusal(std::string_view source) const {
  if (refusals_ == 1) return bad_input("{}", first_refusal_);
  return bad_input("{} has {} that training refuses. The first: {}", source, counted(refusals_, "fault"),
                   first_refusal_);
}

void AuditWriter::write_tables(File& file) {
  std::string buffer(sizeof header_, '\0');
  const auto append = [&](const auto& row) {
    buffer += bytes_of_rows(&row);
    if (buffer.size() < 256 << 10) return;
    file.write(buffer);
    buffer.clear();
  };
  std::optional<RecordDigest> first;
  digests_.drain([&](const RecordDigest& digest) {
    if (first && first->hash == digest.hash) {
      // `num_samples` may take one record several times.
      const auto& [line, record, source] = first->place;
      if (digest.place.line != line || digest.place.record != record || digest.place.file != source)
        add({.kind = FindingKind::duplicate, .place = digest.place, .original = first->place});
      return;
    }
    first = digest;
    append(digest);
    ++header_.digests;
    header_.digests_hash = subkey(header_.digests_hash, hash64(bytes_of_rows(&digest)));
  });
  findings_.drain([&](Finding finding) {
    finding.checksum = checksum_of(finding);
    append(finding);
  });
  if (messages_) {
    TableCursor<char> text(messages_->file(), 0, header_.message_bytes);
    while (const std::optional<char> letter = text.next()) append(*letter);
  }
  file.write(buffer);
  header_.checksum = checksum_of(header_);
  ::lseek(file.descriptor(), 0, SEEK_SET);
  file.write(bytes_of_rows(&header_));
}

std::shared_ptr<const Audit> AuditWriter::finish(bool keeps) {
  DraftFile draft = draft_entry(entry_);
  write_tables(draft.file());
  if (keeps) draft.commit(entry_);
  std::optional<File> entry = keeps ? open_entry(entry_) : std::nullopt;
  return std::make_shared<const Audit>(std::move(entry ? *entry : draft.file()), files_, header_);
}

}  // namespace keel
