#include "data/block_reader.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "data/row_readers.h"
#include "data/text_stream.h"

namespace keel {
namespace {

struct Extent {
  std::size_t size = 0;
  std::int64_t line_breaks = 0;
  bool too_deep = false;
};

/// The position of the quote that closes the string opened at `at`, or of the line end that cuts it short.
std::size_t string_end(std::string_view text, std::size_t at) {
  for (++at; at < text.size() && text[at] != '"' && text[at] != '\n'; ++at) {
    if (text[at] == '\\') ++at;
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
    bool ends = false;
    if (c == '"') {
      at = string_end(text, at);
      ends = at < text.size() && text[at] == '\n';
    } else if (c == '{' || c == '[') {
      extent.too_deep = ++depth > max_record_depth;
      ends = extent.too_deep || (previous != ':' && previous != ',' && previous != '[');
    } else if (c == '}' || c == ']') {
      ends = --depth == 0;
    } else if (c == '\n') {
      ++extent.line_breaks;
    }
    if (ends) {
      extent.size = at + 1;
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

  std::optional<Block> next() override {
    Block block;
    while (block.spans.empty()) {
      if (!fault_.empty()) throw broken_record(stream_.path(), place(), fault_);
      if (stream_.ended() && pending_.empty()) {
        if (!in_array_) return std::nullopt;
        throw broken_record(stream_.path(), {line_},
                            "the JSON array is not closed, so the file may be cut short. Copy it again, or add the ].");
      }
      // Doubling keeps the repeated scans of one long record linear.
      stream_.append_to(pending_, std::max(block_bytes, pending_.size()));
      const std::size_t used = find_records(block.spans);
      block.text = std::exchange(pending_, pending_.substr(used));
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
      const std::size_t size = rest[0] == '{' ? take_record(rest, at, spans) : take_separator(rest);
      if (size == 0) break;
      at += size;
    }
    return at;
  }

  std::size_t take_record(std::string_view rest, std::size_t at, std::vector<Span>& spans) {
    const std::optional<Extent> extent = measure_object(rest);
    if ((extent ? extent->size : rest.size()) > max_record_bytes) {
      fault_ = fmt::format("the record is longer than {}. Split it into several.", format_bytes(max_record_bytes));
    } else if (extent && extent->too_deep) {
      fault_ = fmt::format("the record nests deeper than {} levels. Remove the nested field.", max_record_depth);
    } else if (!extent && stream_.ended()) {
      fault_ = "the record is not valid JSON: the file ends inside it. Complete or remove the record.";
    }
    if (!extent || !fault_.empty()) return 0;
    spans.push_back({at, at + extent->size, place()});
    ++records_;
    line_ += extent->line_breaks;
    last_record_line_ = line_;
    return extent->size;
  }

  std::size_t take_separator(std::string_view rest) {
    const char c = rest[0];
    if (c == '\n') ++line_;
    const bool is_bracket = c == (in_array_ ? ']' : '[');
    if (is_bracket) in_array_ = !in_array_;
    if (is_bracket || c == '\n' || c == ' ' || c == '\t' || c == ',') return 1;
    // Joining files leaves their marks between records.
    if (rest.starts_with(utf8_byte_order_mark)) return utf8_byte_order_mark.size();
    if (rest.size() >= utf8_byte_order_mark.size() || stream_.ended()) {
      fault_ = fmt::format(R"(expected a JSON object such as {{"text": "..."}}, but found `{}`. Correct or remove it.)",
                           printable(rest.substr(0, rest.find('\n')), 40));
    }
    return 0;
  }

  TextStream stream_;
  std::string pending_;
  std::string fault_;  ///< What is wrong at the start of `pending_`.
  std::int64_t line_ = 1;
  std::int64_t records_ = 0;
  std::int64_t last_record_line_ = 0;
  bool in_array_ = false;
};

/// Cuts one long text into pieces. Each is tokenised with its context, so that its tokens are the whole text's.
class TextBlockReader final : public BlockReader {
 public:
  explicit TextBlockReader(const fs::path& file) : stream_(file) {}

  std::optional<Block> next() override {
    const std::size_t wanted = begin_ + block_bytes + 2 * context_bytes;
    if (pending_.size() <= wanted) stream_.append_to(pending_, wanted + 1 - pending_.size());
    if (pending_.size() == begin_) return std::nullopt;

    Block block{.is_plain_text = true, .ends_file = pending_.size() <= wanted, .file_offset = stream_.file_offset()};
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

std::unique_ptr<BlockReader> open_blocks(const fs::path& file, FileFormat format) {
  if (format == FileFormat::plain_text) return std::make_unique<TextBlockReader>(file);
  if (format == FileFormat::text_lines) return open_line_blocks(file);
  if (format == FileFormat::csv || format == FileFormat::tsv) return open_table_blocks(file, format);
  if (format == FileFormat::parquet || format == FileFormat::arrow) return open_column_blocks(file, format);
  return std::make_unique<JsonBlockReader>(file);
}

}  // namespace keel
