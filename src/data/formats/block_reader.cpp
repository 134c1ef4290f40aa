#include "data/formats/block_reader.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "data/formats/row_readers.h"
#include "data/formats/strict_json.h"
#include "data/formats/text_stream.h"

namespace keel {
namespace {

struct Extent {
  std::size_t size = 0;
  std::int64_t line_breaks = 0;
  bool is_broken = false;
  bool too_deep = false;
  bool is_lax = false;  ///< Whether it may hold NaN, Infinity or a comma before a closing bracket.
};

/// The position of the quote that closes the string opened at `at`, or of the line end that cuts it short.
std::size_t string_end(std::string_view text, std::size_t at) {
  for (++at; at < text.size() && text[at] != '"' && text[at] != '\n'; ++at) {
    if (text[at] == '\\' && text.substr(at + 1, 1) != "\n") ++at;
  }
  return at;
}

/// How far the object that starts `text` reaches, or nothing if it goes on past the end. A broken object is ended
/// as soon as that shows, so that a lost quote or brace does not swallow the rest of the file.
std::optional<Extent> measure_object(std::string_view text) {
  Extent extent;
  int depth = 0;
  char previous = ':';
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      at = string_end(text, at);
      extent.is_broken = at < text.size() && text[at] == '\n';
    } else if (c == '{' || c == '[') {
      extent.too_deep = ++depth > max_record_depth;
      extent.is_broken = extent.too_deep || (previous != ':' && previous != ',' && previous != '[');
    } else if (c == '}' || c == ']') {
      --depth;
      extent.is_lax = extent.is_lax || previous == ',';
    } else if (c == '\n') {
      ++extent.line_breaks;
    } else if (c == 'N' || c == 'I') {
      extent.is_lax = true;
    }
    if (extent.is_broken || depth == 0) {
      // What shows the fault may be the start of the next record, so it is left for that.
      extent.size = extent.is_broken ? at : at + 1;
      return extent;
    }
    if (c != ' ' && c != '\t' && c != '\n') previous = c;
  }
  return std::nullopt;
}

/// Finds the objects that follow each other in a file, bare or in arrays, without parsing them.
class JsonBlockReader final : public BlockReader {
 public:
  explicit JsonBlockReader(const fs::path& file) : stream_(file) {}

  std::optional<RecordBlock> next() override {
    RecordBlock block;
    while (block.spans.empty()) {
      if (is_too_long_) {
        throw broken_record(
            stream_.path(), place(),
            fmt::format("the record is longer than {}. Split it into several.", format_bytes(max_record_bytes)));
      }
      if (stream_.ended() && pending_.empty()) {
        if (!std::exchange(in_array_, false) || has_faults_) return std::nullopt;
        add_fault(block.spans,
                  "the JSON array is not closed, so the file may be cut short. Copy it again, or add the ].");
        block.spans.back().place.record = 0;
        break;
      }
      // Doubling keeps the repeated scans of one long record linear.
      stream_.append_to(pending_, std::max(block_bytes, pending_.size()));
      const std::size_t used = find_records(block.spans);
      block.text = std::exchange(pending_, pending_.substr(used));
      block.text += std::exchange(rewritten_, {});
    }
    block.file_offset = stream_.file_offset();
    return block;
  }

 private:
  Place place() const { return {line_, line_ == last_record_line_ ? records_ + 1 : 0}; }

  /// Returns how many of the pending bytes are dealt with.
  std::size_t find_records(std::vector<Span>& spans) {
    std::size_t at = 0;
    while (at < pending_.size()) {
      const std::string_view rest = std::string_view(pending_).substr(at);
      const std::size_t size = take(rest, at, spans);
      if (size == 0) break;
      at += size;
    }
    return at;
  }

  std::size_t take(std::string_view rest, std::size_t at, std::vector<Span>& spans) {
    const char c = rest[0];
    if (c == '\n') {
      ++line_;
      indent_ = 0;
      skips_line_ = false;
      return 1;
    }
    if (skips_line_) return std::min(rest.find('\n'), rest.size());
    if (c == ' ' || c == '\t') {
      ++indent_;
      return 1;
    }
    // The remains of a broken record that was pretty-printed are not reported line by line.
    skips_line_ = is_recovering_ && (indent_ > record_indent_ || c == '}');
    if (skips_line_) return 1;
    is_recovering_ = false;
    return c == '{' ? take_record(rest, at, spans) : take_separator(rest, spans);
  }

  std::size_t take_record(std::string_view rest, std::size_t at, std::vector<Span>& spans) {
    const std::optional<Extent> extent = measure_object(rest);
    is_too_long_ = (extent ? extent->size : rest.size()) > max_record_bytes;
    if (is_too_long_ || (!extent && !stream_.ended())) return 0;
    if (line_ != last_record_line_) record_indent_ = indent_;
    if (!extent) {
      add_fault(spans, "the record is not valid JSON: the file ends inside it. Complete or remove the record.");
      return rest.size();
    }
    if (extent->too_deep) {
      add_fault(spans,
                fmt::format("the record nests deeper than {} levels. Remove the nested field.", max_record_depth));
    } else if (extent->is_lax) {
      const std::size_t begin = pending_.size() + rewritten_.size();
      append_as_strict_json(rewritten_, rest.substr(0, extent->size));
      spans.push_back({begin, pending_.size() + rewritten_.size(), place()});
    } else {
      spans.push_back({at, at + extent->size, place()});
    }
    ++records_;
    line_ += extent->line_breaks;
    last_record_line_ = line_;
    if (extent->is_broken) recover_after(rest.substr(0, extent->size), rest[extent->size]);
    return extent->size;
  }

  /// A record that lacks its closing brace ends where the next one starts.
  void recover_after(std::string_view record, char next) {
    const std::size_t last_break = record.rfind('\n');
    const bool next_starts_line = next == '{' && last_break != std::string_view::npos &&
                                  record.find_first_not_of(" \t", last_break + 1) == std::string_view::npos;
    has_faults_ = is_recovering_ = true;
    skips_line_ = !next_starts_line;
    if (!next_starts_line) return;
    indent_ = record.size() - last_break - 1;
    last_record_line_ = 0;
  }

  std::size_t take_separator(std::string_view rest, std::vector<Span>& spans) {
    const char c = rest[0];
    const bool is_bracket = c == (in_array_ ? ']' : '[');
    if (is_bracket) in_array_ = !in_array_;
    if (is_bracket || c == ',') return 1;
    // Joining files leaves their marks between records.
    if (rest.starts_with(utf8_byte_order_mark)) return utf8_byte_order_mark.size();
    if (rest.size() < utf8_byte_order_mark.size() && !stream_.ended()) return 0;
    // Comments, and the Markdown fence around what a chat model wrote.
    if (rest.starts_with("//") || rest.starts_with('#') || rest.starts_with("```")) {
      skips_line_ = true;
      return 1;
    }
    add_fault(spans,
              fmt::format(R"(expected a JSON object such as {{"text": "..."}}, but found `{}`. Correct or remove it.)",
                          printable(rest.substr(0, rest.find('\n')), 40)));
    return 1;
  }

  void add_fault(std::vector<Span>& spans, std::string fault) {
    spans.push_back({.place = place(), .fault = std::move(fault)});
    has_faults_ = is_recovering_ = skips_line_ = true;
  }

  TextStream stream_;
  std::string pending_;
  std::string rewritten_;  ///< Records that follow `pending_` in the block, in place of those there.
  std::int64_t line_ = 1;
  std::int64_t records_ = 0;
  std::int64_t last_record_line_ = 0;
  std::size_t indent_ = 0;         ///< Of the current line.
  std::size_t record_indent_ = 0;  ///< Of the line on which the last record starts.
  bool in_array_ = false;
  bool is_too_long_ = false;  ///< Whether the record at the start of `pending_` is.
  bool has_faults_ = false;
  bool is_recovering_ = false;  ///< Whether it is looking for the first record after a fault.
  bool skips_line_ = false;
};

/// Cuts one long text into pieces. Each is tokenised with its context, so that its tokens are the whole text's.
class TextBlockReader final : public BlockReader {
 public:
  explicit TextBlockReader(const fs::path& file) : stream_(file) {}

  std::optional<RecordBlock> next() override {
    const std::size_t wanted = begin_ + block_bytes + 2 * context_bytes;
    if (pending_.size() <= wanted) stream_.append_to(pending_, wanted + 1 - pending_.size());
    if (pending_.size() == begin_) return std::nullopt;

    RecordBlock block{
        .is_plain_text = true, .ends_file = pending_.size() <= wanted, .file_offset = stream_.file_offset()};
    const std::size_t end = block.ends_file ? pending_.size() : cut_before(begin_ + block_bytes);
    block.text = pending_.substr(0, block.ends_file ? end : character_start(end + context_bytes));
    block.spans.push_back({begin_, end, {line_}});
    line_ += std::count(pending_.data() + begin_, pending_.data() + end, '\n');
    const std::size_t dropped = block.ends_file ? end : character_start(end - context_bytes);
    pending_.erase(0, dropped);
    begin_ = end - dropped;
    return block;
  }

 private:
  static constexpr std::size_t context_bytes = 1 << 10;

  std::size_t character_start(std::size_t at) const {
    for (int back = 0; back < 3 && (pending_[at] & 0xC0) == 0x80; ++back) --at;
    return at;
  }

  /// The end of a word if there is one near, since tokenisation falls back into step there.
  std::size_t cut_before(std::size_t limit) const {
    const auto is_space = [&](std::size_t at) { return pending_[at] == ' ' || pending_[at] == '\n'; };
    for (std::size_t at = limit; at > limit - block_bytes / 2; --at) {
      if (is_space(at) && !is_space(at - 1)) return at;
    }
    return character_start(limit);
  }

  TextStream stream_;
  std::string pending_;
  std::size_t begin_ = 0;  ///< The bytes of `pending_` before it are context.
  std::int64_t line_ = 1;
};

}  // namespace

std::int64_t BlockReader::count_records() {
  std::int64_t count = 0;
  while (const std::optional<RecordBlock> block = next()) count += std::ssize(block->spans);
  return count;
}

std::unique_ptr<BlockReader> open_blocks(const fs::path& file, FileFormat format) {
  if (format == FileFormat::plain_text) return std::make_unique<TextBlockReader>(file);
  if (format == FileFormat::text_lines) return open_line_blocks(file);
  if (format == FileFormat::csv || format == FileFormat::tsv) return open_table_blocks(file, format);
  if (format == FileFormat::parquet || format == FileFormat::arrow) return open_column_blocks(file, format);
  return std::make_unique<JsonBlockReader>(file);
}

}  // namespace keel
