#include "data/megatron/preprocess.h"

#include <simdjson.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <deque>

#include "base/parallel.h"
#include "base/text.h"
#include "data/cache/tokenising_memory.h"
#include "data/formats/source_files.h"
#include "data/formats/source_reader.h"
#include "data/megatron/token_writer.h"

namespace keel {
namespace {

namespace dom = simdjson::dom;
using megatron::Documents;

/// Turns records into documents, one for each key. Threads may call it at once.
class KeyEncoder {
 public:
  KeyEncoder(const PreprocessOptions& options, const Tokenizer& tokenizer) : options_(options), tokenizer_(tokenizer) {}

  std::vector<Documents> encode(const RecordBlock& block, const fs::path& file) const {
    std::vector<Documents> encoded(options_.json_keys.size());
    dom::parser parser;
    // Metadata may hold hashes too large for 64 bits.
    parser.number_as_string(true);
    for (const Span& span : block.spans) {
      const std::string fault = complaint_of([&] {
        if (!span.fault.empty()) throw bad_input("{}", span.fault);
        const dom::object record =
            parse(parser, std::string_view(block.text).substr(span.begin, span.end - span.begin));
        for (std::size_t i = 0; i < encoded.size(); ++i) add_document(record, options_.json_keys[i], encoded[i]);
      });
      if (!fault.empty()) throw broken_record(file, span.place, fault);
    }
    return encoded;
  }

 private:
  static dom::object parse(dom::parser& parser, std::string_view json) {
    dom::object record;
    const simdjson::error_code code = parser.parse(json.data(), json.size()).get(record);
    if (code == simdjson::SUCCESS) return record;
    if (code == simdjson::MEMALLOC) throw std::bad_alloc();
    throw bad_input("the record is not valid {}. Correct or remove it. It starts `{}`.",
                    code == simdjson::UTF8_ERROR ? "UTF-8" : "JSON", printable(json, 60));
  }

  static dom::element find(dom::object record, const std::string& key) {
    std::optional<dom::element> found;
    for (const auto [name, value] : record) {
      if (name != key) continue;
      if (found) throw bad_input("the record has \"{}\" twice. Keep one.", key);
      found = value;
    }
    if (found) return *found;
    std::vector<std::string> names;
    for (const auto [name, value] : record) {
      if (names.size() < 8) names.push_back('"' + printable(name, 30) + '"');
    }
    throw bad_input("the record has no \"{}\"; it has {}. Name the field that holds the text with --json-keys.", key,
                    names.empty() ? "no fields" : join(names, ", "));
  }

  void add_document(dom::object record, const std::string& key, Documents& documents) const {
    const std::size_t sequences_before = documents.lengths.size();
    const dom::element value = find(record, key);
    if (dom::array sentences; value.get(sentences) == simdjson::SUCCESS) {
      for (const dom::element sentence : sentences) add_sequence(sentence, key, documents);
    } else {
      add_sequence(value, key, documents);
    }
    if (options_.append_eod && documents.lengths.size() > sequences_before) {
      documents.ids.push_back(*tokenizer_.special_tokens().end);
      ++documents.lengths.back();
    }
    documents.ends.push_back(std::ssize(documents.lengths));
  }

  void add_sequence(dom::element value, const std::string& key, Documents& documents) const {
    std::string_view text;
    if (value.get(text) != simdjson::SUCCESS) {
      throw bad_input("\"{}\" holds {}, not a string. Correct or remove the record.", key,
                      printable(simdjson::minify(value), 40));
    }
    const SpecialTokens& special = tokenizer_.special_tokens();
    const std::vector<TokenId> ids = tokenizer_.encode(text);
    const std::size_t start = documents.ids.size();
    for (const auto* part : {&special.prefix, &ids, &special.suffix}) {
      documents.ids.insert(documents.ids.end(), part->begin(), part->end());
    }
    if (documents.ids.size() > start)
      documents.lengths.push_back(static_cast<std::int32_t>(documents.ids.size() - start));
  }

  const PreprocessOptions& options_;
  const Tokenizer& tokenizer_;
};

void check_options(const PreprocessOptions& options, const Tokenizer& tokenizer) {
  if (options.inputs.empty() || options.output_prefix.empty() || options.json_keys.empty()) {
    throw bad_input("--input, --output-prefix and --json-keys each need a value. Give one.");
  }
  if (options.append_eod && !tokenizer.special_tokens().end) {
    throw bad_input(
        "--append-eod needs an end token, but the tokenizer names none. Set eos_token in its "
        "tokenizer_config.json.");
  }
  for (const std::string& key : options.json_keys) {
    if (std::ranges::count(options.json_keys, key) > 1) throw bad_input("--json-keys has `{}` twice. Keep one.", key);
    if (key.find('/') != std::string::npos) {
      throw bad_input("--json-keys has `{}`, which cannot be part of a file's name. Rename the field.", key);
    }
  }
}

/// Wide enough for the special tokens too, whose ids a post-processor may choose freely.
std::int64_t id_limit(const Tokenizer& tokenizer) {
  std::int64_t limit = tokenizer.vocabulary_size();
  for (const auto* ids : {&tokenizer.special_tokens().prefix, &tokenizer.special_tokens().suffix}) {
    for (const std::int64_t id : *ids) limit = std::max(limit, id + 1);
  }
  return limit;
}

/// Token files spell out their text, so they get no permission that an input lacks.
fs::perms mode_for_tokens(const std::vector<fs::path>& inputs, fs::path folder) {
  struct stat status{};
  while (::stat(folder.c_str(), &status) != 0 && folder.has_relative_path()) folder = folder.parent_path();
  const gid_t group = (status.st_mode & S_ISGID) != 0 ? status.st_gid : ::getegid();
  const mode_t mask = ::umask(S_IRWXG | S_IRWXO);
  ::umask(mask);
  mode_t mode = DEFFILEMODE & ~mask;
  for (const fs::path& input : inputs) {
    if (::stat(input.c_str(), &status) != 0) continue;
    if ((status.st_mode & S_IROTH) == 0) mode &= ~S_IRWXO;
    if ((status.st_mode & (status.st_gid == group ? S_IRGRP : S_IROTH)) == 0) mode &= ~S_IRWXG;
  }
  return static_cast<fs::perms>(mode);
}

/// Records with no tokens stay as documents with no sequence, which no sample will hold.
class EmptyRecords {
 public:
  void add(const Documents& documents, const RecordBlock& block, const fs::path& file) {
    for (std::size_t i = 0; i < documents.ends.size(); ++i) {
      if (documents.ends[i] > (i == 0 ? 0 : documents.ends[i - 1])) continue;
      if (++count_ <= 20) places_.push_back(fmt::format("{}:{}", file.string(), block.spans[i].place.line));
    }
  }

  void report(const std::string& key, Reporter& reporter) const {
    if (count_ == 0) return;
    const std::int64_t others = count_ - std::ssize(places_);
    reporter.warn(fmt::format("\"{}\" gives no tokens in {}: {}{}", key, counted(count_, "record"), join(places_, ", "),
                              others > 0 ? fmt::format(" and {} more", with_commas(others)) : ""));
  }

 private:
  std::int64_t count_ = 0;
  std::vector<std::string> places_;
};

void write_documents(const std::vector<fs::path>& files, const PreprocessOptions& options, const Tokenizer& tokenizer,
                     std::deque<megatron::TokenWriter>& writers, Reporter& reporter) {
  constexpr std::string_view task = "tokenising";
  std::vector<std::int64_t> starts{0};
  for (const fs::path& file : files) starts.push_back(starts.back() + File::open(file).size());
  const KeyEncoder encoder(options, tokenizer);
  const ReadingOptions reading{.threads = options.workers > 0 ? options.workers : available_cores(),
                               .lines_are_records = true};
  std::vector<EmptyRecords> empty(writers.size());
  read_in_order(files, reading, [&](const RecordBlock& block, std::size_t file) -> InOrder {
    const auto encode = [&] { return encoder.encode(block, files[file]); };
    return
        [&, file, encoded = naming_large_record(block, files[file], encode), done = starts[file] + block.file_offset] {
          for (std::size_t i = 0; i < writers.size(); ++i) {
            writers[i].add(encoded[i]);
            empty[i].add(encoded[i], block, files[file]);
          }
          if (done < starts.back()) reporter.progress(task, done, starts.back());
          return true;
        };
  });
  reporter.progress(task, starts.back(), starts.back());
  for (std::size_t i = 0; i < empty.size(); ++i) empty[i].report(options.json_keys[i], reporter);
}

}  // namespace

void preprocess(const PreprocessOptions& options, const Tokenizer& tokenizer, Reporter& reporter) {
  check_options(options, tokenizer);
  std::vector<fs::path> files;
  for (const std::string& input : options.inputs) {
    std::ranges::move(list_data_files(input, reporter), std::back_inserter(files));
  }
  const fs::perms mode = mode_for_tokens(files, fs::absolute(options.output_prefix).parent_path());
  std::deque<megatron::TokenWriter> writers;
  for (const std::string& key : options.json_keys) {
    writers.emplace_back(fmt::format("{}_{}_document", options.output_prefix, key), id_limit(tokenizer), mode);
  }
  write_documents(files, options, tokenizer, writers, reporter);
  for (std::size_t i = 0; i < writers.size(); ++i) {
    if (writers[i].tokens() == 0) {
      throw bad_input("{} holds no text under \"{}\". Check --input and --json-keys.", join(options.inputs, ", "),
                      options.json_keys[i]);
    }
    writers[i].finish();
  }
  for (megatron::TokenWriter& writer : writers) {
    writer.commit();
    reporter.note(fmt::format("Wrote {}.bin and .idx: {}, {}", writer.prefix(), counted(writer.documents(), "document"),
                              counted(writer.tokens(), "token")));
  }
}

}  // namespace keel
