#include "data/megatron/corpus.h"

#include <array>

#include "base/parallel.h"
#include "base/text.h"

namespace keel::megatron {
namespace {

// A survey holds a digest, the bytes of the .bin file that the index reaches, and the tokens before each block.
constexpr std::int64_t digest_bytes = 32;
constexpr std::int64_t reach_offset = digest_bytes;
constexpr std::int64_t totals_offset = reach_offset + 8;
constexpr std::int64_t block_sequences = 1024;

std::int64_t count_blocks(const TokenFiles& files) { return divide_up(files.sequences(), block_sequences); }

/// A digest of the file's size and of stretches spread evenly over it, which cover all of a small file.
std::string sampled_digest(const fs::path& path) {
  constexpr std::int64_t stretches = 32;
  const File file = File::open(path);
  const std::int64_t size = file.size();
  std::string stretch(std::min<std::int64_t>(size, 4096), '\0');
  Hasher hasher;
  hasher.add_field(size);
  for (std::int64_t i = 0; i < stretches; ++i) {
    file.read_at((size - std::ssize(stretch)) * i / (stretches - 1), stretch.data(), std::ssize(stretch));
    hasher.add_bytes(stretch);
  }
  return hasher.digest();
}

struct BlockSurvey {
  std::int64_t tokens = 0;
  std::int64_t reach = 0;
  std::string digest;
};

/// Reads blocks of sequences on one thread. It reads the ids into a buffer, as a mapping would keep them resident.
class BlockReader {
 public:
  BlockReader(const TokenFiles& files, bool reads_ids)
      : files_(files), reads_ids_(reads_ids), file_(File::open(files.ids_path())) {}

  BlockSurvey survey(std::int64_t block) {
    const Range sequences = overlap({block * block_sequences, (block + 1) * block_sequences}, {0, files_.sequences()});
    BlockSurvey found;
    Hasher hasher;
    Range run;  // Bytes of sequences that follow one another, not yet read.
    for (std::int64_t number = sequences.begin; number < sequences.end; ++number) {
      const Sequence sequence = files_.sequence(number);
      if (sequence.offset != run.end) {
        read_ids(run, sequences, hasher);
        run.begin = sequence.offset;
      }
      run.end = sequence.offset + sequence.length * files_.id_bytes();
      found.tokens += sequence.length;
      found.reach = std::max(found.reach, run.end);
    }
    read_ids(run, sequences, hasher);
    for (std::int64_t number = sequences.begin; number < sequences.end; ++number) {
      hasher.add_field(files_.sequence(number).length);
    }
    found.digest = hasher.digest();
    return found;
  }

 private:
  void read_ids(Range run, Range sequences, Hasher& hasher) {
    constexpr std::int64_t piece_bytes = 1 << 17;
    for (std::int64_t at = run.begin; reads_ids_ && at < run.end; at += piece_bytes) {
      bytes_.resize(std::min(piece_bytes, run.end - at));
      ids_.resize(bytes_.size() / files_.id_bytes());
      file_.read_at(at, bytes_.data(), std::ssize(bytes_));
      const std::int64_t valid = files_.decode(bytes_.data(), ids_);
      if (valid < std::ssize(ids_)) refuse_id(at + valid * files_.id_bytes(), sequences);
      hasher.add_bytes(bytes_of_array(ids_));
    }
  }

  /// Reads the id at `byte` through its sequence, which gives the error its place.
  void refuse_id(std::int64_t byte, Range sequences) {
    for (std::int64_t number = sequences.begin; number < sequences.end; ++number) {
      const Sequence sequence = files_.sequence(number);
      const std::int64_t token = (byte - sequence.offset) / files_.id_bytes();
      if (token >= 0 && token < sequence.length) files_.read(number, token, std::span(ids_).first(1));
    }
    throw bad_input("{} changed while it was being read. Run again once it is complete.", files_.ids_path());
  }

  const TokenFiles& files_;
  bool reads_ids_;
  File file_;
  std::string bytes_;
  std::vector<TokenId> ids_;
};

void write_survey(const TokenFiles& files, bool reads_ids, int threads, Reporter& reporter, File& entry) {
  files.check_documents();
  std::vector<BlockReader> readers;
  readers.reserve(threads);
  for (int worker = 0; worker < threads; ++worker) readers.emplace_back(files, reads_ids);
  Hasher whole;
  if (!reads_ids) whole.add_field(sampled_digest(files.ids_path()));
  std::int64_t reach = 0;
  std::vector<std::int64_t> totals{0};
  const std::int64_t blocks = count_blocks(files);
  const std::int64_t round = std::int64_t{64} * threads;
  const std::string task = "checking " + fs::path(files.ids_path()).filename().string();
  for (std::int64_t first = 0; first < blocks; first += round) {
    if (first > 0) reporter.progress(task, std::min(reach, files.file_bytes() - 1), files.file_bytes());
    std::vector<BlockSurvey> found(std::min(round, blocks - first));
    parallel_for_each(std::ssize(found), threads,
                      [&](std::int64_t i, int worker) { found[i] = readers[worker].survey(first + i); });
    for (const BlockSurvey& block : found) {
      whole.add_field(block.digest);
      totals.push_back(totals.back() + block.tokens);
      reach = std::max(reach, block.reach);
    }
  }
  if (blocks > round) reporter.progress(task, files.file_bytes(), files.file_bytes());
  entry.write(whole.digest());
  entry.write(bytes_of_array(std::array{reach}));
  entry.write(bytes_of_array(totals));
}

CachedIndex open_survey(const TokenFiles& files, bool reads_ids, const DatasetOptions& options, Reporter& reporter) {
  Hasher key;
  key.add_field(reads_ids).add_field(files.vocabulary());
  for (const std::string& path : {files.index_path(), files.ids_path()}) {
    key.add_field(sampled_digest(path)).add_field(fs::last_write_time(path).time_since_epoch().count());
  }
  const auto build = [&](File& entry) {
    write_survey(files, reads_ids, std::max(options.threads, 1), reporter, entry);
  };
  return {
      options.cache_folder,
      {.kind = "survey", .key = key.digest(), .bytes = totals_offset + 8 * (count_blocks(files) + 1), .build = build}};
}

}  // namespace

Corpus::Corpus(const std::string& prefix, bool reads_ids, const DatasetOptions& options, Reporter& reporter)
    : files_(prefix, options.vocabulary), survey_(open_survey(files_, reads_ids, options, reporter)) {
  reporter.note(fmt::format("{}: Megatron data, {}, {}{}", prefix, counted(files_.sequences(), "sequence"),
                            counted(tokens({0, files_.sequences()}), "token"),
                            reads_ids ? "" : "; ids are checked as training reads them"));
  const std::int64_t reach = survey_.array<std::int64_t>(reach_offset, 1).front();
  if (reach < files_.file_bytes()) {
    reporter.warn(fmt::format("{} lists nothing in the last {} of {}. Check that the two files belong together.",
                              files_.index_path(), counted(files_.file_bytes() - reach, "byte"), files_.ids_path()));
  }
}

std::string Corpus::digest() const { return std::string(bytes_of_array(survey_.array<char>(0, digest_bytes))); }

std::int64_t Corpus::tokens_before(std::int64_t sequence) const {
  const std::int64_t block = sequence / block_sequences;
  std::int64_t total = survey_.array<std::int64_t>(totals_offset, block + 1).back();
  if (total < 0 || total > block * block_sequences * std::numeric_limits<std::int32_t>::max()) throw survey_.damaged();
  for (std::int64_t number = block * block_sequences; number < sequence; ++number) {
    total += files_.sequence(number).length;
  }
  return total;
}

}  // namespace keel::megatron
