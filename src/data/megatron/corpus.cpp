#include "data/megatron/corpus.h"

#include <array>

#include "base/parallel.h"
#include "base/random.h"
#include "base/text.h"
#include "data/audit/audit_writer.h"
#include "data/audit/descriptions.h"

namespace keel::megatron {
namespace {

// A survey holds a digest, the bytes of the .bin file that the index reaches, and the tokens before each block.
constexpr std::int64_t digest_bytes = 32;
constexpr std::int64_t reach_offset = digest_bytes;
constexpr std::int64_t totals_offset = reach_offset + 8;
constexpr std::int64_t block_sequences = 1024;

std::int64_t count_blocks(const TokenFiles& files) { return divide_up(files.sequences(), block_sequences); }

struct SequenceSurvey {
  std::int64_t length = 0;
  std::uint64_t digest = 0;
  std::string fault;
};

struct BlockSurvey {
  std::vector<SequenceSurvey> sequences;
  std::int64_t reach = 0;
  std::string digest;
};

/// Reads blocks of sequences on one thread.
class SequenceReader {
 public:
  SequenceReader(const TokenFiles& files, bool reads_ids) : files_(files), reads_ids_(reads_ids) {}

  BlockSurvey survey(std::int64_t block) {
    const Range numbers = overlap({block * block_sequences, (block + 1) * block_sequences}, {0, files_.sequences()});
    BlockSurvey found;
    Hasher hasher;
    for (const Sequence& sequence : files_.entries(numbers)) {
      found.sequences.push_back(reads_ids_ ? read_ids(sequence, hasher) : SequenceSurvey{sequence.length});
      found.reach = std::max(found.reach, sequence.offset + sequence.length * files_.id_bytes());
    }
    for (const SequenceSurvey& sequence : found.sequences) hasher.add_field(sequence.length);
    found.digest = hasher.digest();
    files_.require_unchanged();
    return found;
  }

 private:
  static constexpr std::int64_t piece_tokens = 1 << 15;

  SequenceSurvey read_ids(const Sequence& sequence, Hasher& hasher) {
    SequenceSurvey found{sequence.length};
    for (std::int64_t first = 0; first < sequence.length && found.fault.empty(); first += piece_tokens) {
      const auto ids = std::span(ids_).first(std::min(piece_tokens, sequence.length - first));
      const std::int64_t offset = sequence.offset + first * files_.id_bytes();
      const char* bytes = bytes_at({offset, offset + std::ssize(ids) * files_.id_bytes()});
      const std::int64_t valid = files_.decode(bytes, ids);
      if (valid < std::ssize(ids))
        found.fault = files_.describe_foreign_id(bytes + valid * files_.id_bytes(), first + valid);
      hasher.add_bytes(bytes_of_array(ids));
      found.digest = subkey(found.digest, hash64(bytes_of_array(ids)));
    }
    return found;
  }

  /// Reads ahead while sequences follow one another.
  const char* bytes_at(Range wanted) {
    if (wanted.begin < held_.begin || wanted.end > held_.end) {
      const bool follows = wanted.begin >= held_.begin && wanted.begin <= held_.end;
      const std::int64_t ahead = std::min(files_.file_bytes(), wanted.begin + (follows ? 1 << 17 : 0));
      held_ = {wanted.begin, std::max(wanted.end, ahead)};
      bytes_.resize(held_.size());
      files_.ids_file().read_at(held_.begin, bytes_.data(), held_.size());
    }
    return bytes_.data() + (wanted.begin - held_.begin);
  }

  const TokenFiles& files_;
  bool reads_ids_;
  Range held_;  ///< The part of the file that is in `bytes_`.
  std::string bytes_;
  std::vector<TokenId> ids_ = std::vector<TokenId>(piece_tokens);
};

/// One pass over token files, which gives both their survey and their audit.
class Surveyor {
 public:
  Surveyor(const TokenFiles& files, bool reads_ids, const DatasetOptions& options, Reporter& reporter,
           SourceAudit& audit)
      : files_(files), reads_ids_(reads_ids), options_(options), reporter_(reporter), audit_(audit) {}

  CachedIndex open() {
    Hasher key;
    key.add_field(reads_ids_).add_field(files_.vocabulary());
    for (const HeldFile* file : {&files_.index_file(), &files_.ids_file()})
      key.add_field(file->sampled_digest()).add_field(file->modified());
    const fs::path folder = cache_folder_for(options_.cache_folder, std::array{files_.ids_file().path()});
    const fs::path audit_entry = folder / (key.digest() + ".audit");
    CachedIndex survey(folder, {.kind = "survey",
                                .key = key.digest(),
                                .bytes = totals_offset + 8 * (count_blocks(files_) + 1),
                                .build = [&](File& entry) { entry.write(read_through(audit_entry)); }});
    audit_.findings = Audit::open(audit_entry, {files_.ids_path()});
    if (!audit_.findings) read_through(audit_entry);
    return survey;
  }

 private:
  /// Writes the audit, and returns the survey.
  std::string read_through(const fs::path& audit_entry) {
    files_.check_documents();
    const int threads = std::max(options_.threads, 1);
    std::vector<SequenceReader> readers;
    readers.reserve(threads);
    for (int worker = 0; worker < threads; ++worker) readers.emplace_back(files_, reads_ids_);
    AuditWriter findings(audit_entry, {files_.ids_path()}, audit_.is_exhaustive);
    Hasher whole;
    if (!reads_ids_) whole.add_field(files_.ids_file().sampled_digest());
    std::int64_t reach = 0;
    std::int64_t number = 0;
    std::vector<std::int64_t> totals{0};
    const std::int64_t blocks = count_blocks(files_);
    const std::int64_t round = std::int64_t{16} * threads;
    const std::string task = "checking " + fs::path(files_.ids_path()).filename().string();
    for (std::int64_t first = 0; first < blocks; first += round) {
      if (first > 0) reporter_.progress(task, std::min(reach, files_.file_bytes() - 1), files_.file_bytes());
      std::vector<BlockSurvey> found(std::min(round, blocks - first));
      parallel_for_each(std::ssize(found), threads,
                        [&](std::int64_t i, int worker) { found[i] = readers[worker].survey(first + i); });
      for (const BlockSurvey& block : found) {
        whole.add_field(block.digest);
        reach = std::max(reach, block.reach);
        totals.push_back(totals.back());
        for (const SequenceSurvey& sequence : block.sequences) {
          totals.back() += sequence.length;
          audit_sequence(sequence, number++, findings);
        }
      }
    }
    if (blocks > round) reporter_.progress(task, files_.file_bytes(), files_.file_bytes());
    audit_.findings = findings.finish(findings.refusals() == 0);
    if (findings.refusals() > 0) throw findings.refusal(files_.prefix());
    return whole.digest().append(bytes_of_array(std::array{reach})).append(bytes_of_array(totals));
  }

  void audit_sequence(const SequenceSurvey& sequence, std::int64_t number, AuditWriter& findings) const {
    const Place place{.line = number + 1};
    findings.add_length(sequence.length);
    if (!sequence.fault.empty()) {
      if (!audit_.is_exhaustive) throw bad_input("{}: sequence {} {}", files_.ids_path(), number, sequence.fault);
      findings.add_broken(place, "it " + sequence.fault);
    } else if (sequence.length == 0) {
      findings.add({FindingKind::empty_sequence, place});
    } else if (reads_ids_) {
      findings.add_digest(sequence.digest, place);
    }
  }

  const TokenFiles& files_;
  bool reads_ids_;
  const DatasetOptions& options_;
  Reporter& reporter_;
  SourceAudit& audit_;
};

}  // namespace

Corpus::Corpus(const std::string& prefix, bool reads_ids, const DatasetOptions& options, Reporter& reporter,
               SourceAudit& audit)
    : files_(prefix, options.vocabulary), survey_(Surveyor(files_, reads_ids, options, reporter, audit).open()) {
  reporter.note(fmt::format("{}: Megatron data, {}, {}{}", prefix, counted(files_.sequences(), "sequence"),
                            counted(tokens({0, files_.sequences()}), "token"),
                            reads_ids ? "" : "; ids are checked as training reads them"));
  if (!audit.is_exhaustive) summarise_audit(prefix, *audit.findings, {options.seq_length}, reporter);
  const std::int64_t reach = survey_.array<std::int64_t>(reach_offset, 1).front();
  if (reach < files_.file_bytes()) {
    reporter.warn(fmt::format("{} lists nothing in the last {} of {}. Check that the two files belong together.",
                              files_.index_path(), counted(files_.file_bytes() - reach, "byte"), files_.ids_path()));
  }
}

std::string Corpus::digest() const { return std::string(bytes_of_array(survey_.array<char>(0, digest_bytes))); }

std::int64_t Corpus::tokens_before(std::int64_t sequence) const {
  const std::int64_t block = sequence / block_sequences;
  std::int64_t total = survey_.array<std::int64_t>(totals_offset + 8 * block, 1).front();
  if (total < 0 || total > block * block_sequences * std::numeric_limits<std::int32_t>::max()) throw survey_.damaged();
  for (const Sequence& entry : files_.entries({block * block_sequences, sequence})) total += entry.length;
  files_.require_unchanged();
  return total;
}

}  // namespace keel::megatron
