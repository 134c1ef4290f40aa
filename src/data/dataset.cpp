#include "data/dataset.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/hash.h"
#include "base/numbers.h"
#include "base/parallel.h"
#include "base/text.h"
#include "data/block_reader.h"
#include "data/document.h"
#include "data/sample_builder.h"
#include "data/token_cache.h"

namespace keel {
namespace {

/// A data file as it was when its contents were hashed.
struct Source {
  fs::path path;
  FileFormat format;
  std::int64_t size = 0;
  fs::file_time_type modified;
  std::string digest;
};

Source examine(const fs::path& path, int threads, Reporter& reporter) {
  constexpr std::int64_t chunk_bytes = 1 << 20;
  constexpr std::int64_t round_bytes = 256 * chunk_bytes;
  const FileFormat format = detect_format(path);
  const File file = File::open(path);
  Source source{.path = path, .format = format, .size = file.size(), .modified = fs::last_write_time(path)};
  std::vector<std::string> buffers(threads);
  Hasher whole;
  for (std::int64_t start = 0; start < source.size; start += round_bytes) {
    const std::int64_t end = std::min(source.size, start + round_bytes);
    std::vector<std::string> digests(divide_up(end - start, chunk_bytes));
    parallel_for_each(std::ssize(digests), threads, [&](std::int64_t chunk, int worker) {
      const std::int64_t offset = start + chunk * chunk_bytes;
      std::string& buffer = buffers[worker];
      buffer.resize(std::min(chunk_bytes, end - offset));
      file.read_at(offset, buffer.data(), std::ssize(buffer));
      digests[chunk] = Hasher().add_bytes(buffer).digest();
    });
    for (const std::string& digest : digests) whole.add_bytes(digest);
    if (source.size > round_bytes) reporter.progress("checking " + path.filename().string(), end, source.size);
  }
  source.digest = whole.digest();
  return source;
}

/// A first guess at what the file holds. Reading all of it may prove the guess wrong.
RecordKinds kinds_at_start(const Source& source, const DatasetOptions& options) {
  std::optional<Block> block = open_blocks(source.path, source.format)->next();
  if (!block) throw bad_input("{} is empty. Give a file of text or records.", source.path.string());
  if (source.format == FileFormat::plain_text) return kinds_of(RecordKind::text);
  block->spans.resize(1);
  const EncodedBlock first = DocumentEncoder(source.path, source.format, options, false).encode(*block);
  if (first.error) std::rethrow_exception(first.error);
  return first.kinds;
}

fs::path entry_path(const Source& source, const DocumentEncoder& encoder, const DatasetOptions& options) {
  Hasher key;
  key.add_field(source.digest).add_field(encoder.fingerprint()).add_field(options.seq_length);
  key.add_field(options.pack ? static_cast<std::int64_t>(*options.pack) : -1);
  key.add_field(options.isolate_documents).add_field(options.keep_packed_tail);
  key.add_field(static_cast<std::int64_t>(options.unusable));
  return options.cache_folder / (key.digest() + ".tokens");
}

/// Encodes blocks on all threads, each holding one at a time, and passes them to `consume` one by one in file
/// order until it returns false. The fault that is thrown is thus the first in the file.
void encode_in_order(BlockReader& reader, const DocumentEncoder& encoder, int threads,
                     const std::function<bool(const EncodedBlock&, std::int64_t file_offset)>& consume) {
  std::mutex reading;
  std::int64_t blocks_read = 0;
  std::mutex consuming;
  std::condition_variable turn_changed;
  std::int64_t turn = 0;
  bool stopped = false;

  parallel_for_each(threads, threads, [&](std::int64_t, int) {
    for (bool more = true; more;) {
      std::optional<Block> block;
      EncodedBlock encoded;
      std::unique_lock read_lock(reading);
      const std::int64_t ticket = blocks_read++;
      try {
        block = reader.next();
      } catch (...) {
        encoded.error = std::current_exception();
      }
      read_lock.unlock();
      if (block) encoded = encoder.encode(*block);

      std::unique_lock lock(consuming);
      turn_changed.wait(lock, [&] { return stopped || turn == ticket; });
      if (stopped) return;
      // The others wake once the lock is free, and find `stopped` still set if this turn throws.
      stopped = true;
      ++turn;
      turn_changed.notify_all();
      if (block && !consume(encoded, block->file_offset)) return;
      if (encoded.error) std::rethrow_exception(encoded.error);
      more = block.has_value();
      stopped = !more;
    }
  });
}

/// Writes the entry, unless a record shows that `kinds` was a wrong guess: then it only corrects `kinds`.
void build_entry(const Source& source, const DocumentEncoder& encoder, const DatasetOptions& options,
                 const fs::path& entry, RecordKinds& kinds, Reporter& reporter) {
  const bool pack = options.pack.value_or(kinds.only_text);
  const bool for_text = kinds.needs_tokenizer;
  const auto guess_holds = [&] {
    return pack == options.pack.value_or(kinds.only_text) && for_text == kinds.needs_tokenizer;
  };
  const std::string task = (for_text ? "tokenising " : "reading ") + source.path.filename().string();
  TokenCacheWriter writer(entry, options.vocabulary);
  SampleBuilder builder(source.path, options, pack, writer);
  encode_in_order(*open_blocks(source.path, source.format), encoder, std::max(options.threads, 1),
                  [&](const EncodedBlock& block, std::int64_t file_offset) {
                    kinds.add(block.kinds);
                    if (!guess_holds()) return false;
                    for (const Document& document : block.documents) builder.add(document);
                    if (file_offset < source.size) reporter.progress(task, file_offset, source.size);
                    return true;
                  });
  if (!guess_holds()) return;
  std::error_code gone;
  if (fs::last_write_time(source.path, gone) != source.modified) {
    throw bad_input("{} changed while it was being read. Run again once it is complete.", source.path.string());
  }
  writer.commit(builder.finish());
  reporter.progress(task, source.size, source.size);
}

std::string listed(const fs::path& file, const RecordList& records) {
  const std::int64_t named = std::min<std::int64_t>(records.count, std::ssize(records.first));
  std::vector<std::string> places;
  for (const Place& place : std::span(records.first).first(named)) {
    places.push_back(std::to_string(place.line) + (place.record > 0 ? fmt::format(" (record {})", place.record) : ""));
  }
  const std::string rest = named < records.count ? fmt::format(" and {} more", with_commas(records.count - named)) : "";
  return fmt::format("{}:{}{}", file.string(), join(places, ", "), rest);
}

void report(const fs::path& file, const CacheHeader& header, std::int64_t seq_length, Reporter& reporter) {
  const ReadingSummary& summary = header.summary;
  reporter.note(fmt::format("{}: {}, {}, {} labelled", file.string(),
                            counted(header.samples, summary.packed != 0 ? "packed sample" : "sample"),
                            counted(header.tokens, "token"), with_commas(header.targets)));
  if (summary.dropped_tail > 0) {
    reporter.note(fmt::format("{}: dropped {} after the last full sample of {}", file.string(),
                              counted(summary.dropped_tail, "token"), seq_length));
  }
  if (summary.skipped.count > 0) {
    reporter.warn(fmt::format("skipped {} with an empty answer or no labelled token (see data.unusable): {}",
                              counted(summary.skipped.count, "record"), listed(file, summary.skipped)));
  }
  if (summary.truncated.count > 0) {
    reporter.warn(fmt::format("truncated {} to the first {} tokens (see data.seq_length): {}",
                              counted(summary.truncated.count, "record"), seq_length, listed(file, summary.truncated)));
  }
}

}  // namespace

std::unique_ptr<Dataset> open_dataset(const fs::path& file, const DatasetOptions& options, Reporter& reporter) {
  if (options.seq_length < 1) throw failure("cannot read {} without a sequence length.", file.string());
  const Source source = examine(file, std::max(options.threads, 1), reporter);
  RecordKinds kinds = kinds_at_start(source, options);
  std::unique_ptr<TokenCache> cache;
  // Each of the two guesses in `kinds` can be corrected once.
  for (int attempt = 0; attempt < 3 && !cache; ++attempt) {
    const DocumentEncoder encoder(file, source.format, options, kinds.needs_tokenizer);
    const fs::path entry = entry_path(source, encoder, options);
    cache = TokenCache::open(entry, file);
    if (cache) break;
    make_folder(options.cache_folder);
    File lock = File::extend(fs::path(entry).replace_extension(".lock"));
    while (!lock.try_lock()) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    cache = TokenCache::open(entry, file);
    if (cache) break;
    remove_abandoned_entries(options.cache_folder);
    build_entry(source, encoder, options, entry, kinds, reporter);
    cache = TokenCache::open(entry, file);
  }
  if (!cache) {
    throw failure("the token cache in {} does not read back. Set data.cache_dir to another folder.",
                  options.cache_folder.string());
  }
  report(file, cache->header(), options.seq_length, reporter);
  return cache;
}

std::unique_ptr<Dataset> open_dataset(const DataSource& source, const DatasetOptions& options, Reporter& reporter) {
  return open_dataset(fs::path(source.path), options, reporter);
}

}  // namespace keel
