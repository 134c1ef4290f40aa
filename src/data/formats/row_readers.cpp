#include "data/formats/row_readers.h"

#include <algorithm>
#include <utility>

#include "base/module.h"
#include "base/text.h"
#include "data/formats/arrow/arrow_rows.h"
#include "data/formats/json_text.h"
#include "data/formats/table_header.h"
#include "data/formats/text_stream.h"

namespace keel {
namespace {

Error too_long(const fs::path& file, std::int64_t line, std::string_view remedy) {
  return broken_record(file, {line},
                       fmt::format("the record is longer than {}. {}.", format_bytes(max_record_bytes), remedy));
}

/// The fault of one row, after which the next can be read.
class BrokenRow : public Error {
 public:
  BrokenRow(const fs::path& file, std::int64_t row_line, std::string_view cause)
      : Error(broken_record(file, {row_line}, cause)), line(row_line), problem(cause) {}

  std::int64_t line;
  std::string problem;
};

/// Gathers rows into blocks, and holds back a fault until the rows before it have been returned.
class RowReader : public BlockReader {
 public:
  std::optional<RecordBlock> next() final {
    RecordBlock block{.ignores_case = ignores_case()};
    try {
      for (bool more = !fault_; more;) more = add_row(block) && block.text.size() < block_bytes;
    } catch (const Error&) {
      fault_ = std::current_exception();
    }
    block.file_offset = file_offset();
    if (!block.spans.empty()) return block;
    if (fault_) std::rethrow_exception(fault_);
    return std::nullopt;
  }

 private:
  bool add_row(RecordBlock& block) {
    const std::size_t begin = block.text.size();
    try {
      const std::optional<std::int64_t> line = append_row(block.text);
      if (line) block.spans.push_back({begin, block.text.size(), {*line}});
      return line.has_value();
    } catch (const BrokenRow& row) {
      block.spans.push_back({.place = {row.line}, .fault = row.problem});
      // It adds no text, so only ending the block keeps a file of broken rows from filling the memory.
      return false;
    }
  }

  /// Appends the next row as JSON and returns its line, or nothing at the end.
  virtual std::optional<std::int64_t> append_row(std::string& json) = 0;
  virtual std::int64_t file_offset() const = 0;
  virtual bool ignores_case() const { return false; }

  std::exception_ptr fault_;
};

class Lines {
 public:
  explicit Lines(const fs::path& file) : stream_(file) {}

  /// The next line without its end. It lasts until the next call.
  std::optional<std::string_view> next() {
    std::size_t end = pending_.find('\n', at_);
    while (end == std::string::npos && !stream_.ended()) {
      pending_.erase(0, std::exchange(at_, 0));
      const std::size_t searched = pending_.size();
      if (searched > max_record_bytes) throw too_long(stream_.path(), number_ + 1, "Split it into several");
      stream_.append_to(pending_, block_bytes);
      end = pending_.find('\n', searched);
    }
    if (at_ >= pending_.size()) return std::nullopt;
    end = std::min(end, pending_.size());
    std::string_view line = std::string_view(pending_).substr(at_, end - at_);
    at_ = end + 1;
    ++number_;
    // Joining files leaves their marks at the start of lines.
    if (line.starts_with(utf8_byte_order_mark)) line.remove_prefix(utf8_byte_order_mark.size());
    if (line.find('\0') != std::string_view::npos) throw BrokenRow(stream_.path(), number_, nul_byte);
    return line;
  }

  std::int64_t number() const { return number_; }
  const TextStream& stream() const { return stream_; }

 private:
  TextStream stream_;
  std::string pending_;
  std::size_t at_ = 0;
  std::int64_t number_ = 0;
};

class LineReader final : public RowReader {
 public:
  explicit LineReader(const fs::path& file) : lines_(file) {}

 private:
  std::optional<std::int64_t> append_row(std::string& json) override {
    std::optional<std::string_view> line = lines_.next();
    while (line && is_blank(*line)) line = lines_.next();
    if (!line) return std::nullopt;
    append_json_string(json += R"({"text":)", *line);
    json += '}';
    return lines_.number();
  }

  std::int64_t file_offset() const override { return lines_.stream().file_offset(); }

  Lines lines_;
};

/// RFC 4180, except that a quote inside a field that does not start with one is an ordinary character.
class TableReader final : public RowReader {
 public:
  TableReader(const fs::path& file, FileFormat format)
      : lines_(file), is_tsv_(format == FileFormat::tsv), title_lines_(lines_above_header(file, is_tsv_)) {
    if (!read_row()) return;
    header_line_ = row_line_;
    for (const std::string& name : fields_) names_.emplace_back(trim_end(trim_start(name)));
    is_spaced_ = fields_.size() > 1 && std::all_of(fields_.begin() + 1, fields_.end(),
                                                   [](const std::string& name) { return name.starts_with(' '); });
  }

 private:
  std::optional<std::int64_t> append_row(std::string& json) override {
    if (!read_row()) return std::nullopt;
    while (fields_.size() > names_.size() && fields_.back().empty()) fields_.pop_back();
    while (fields_.size() < names_.size() && names_[fields_.size()].empty()) fields_.emplace_back();
    if (fields_.size() != names_.size()) {
      throw fault(fmt::format(
          "the row has {}, but the header on line {} has {}: `{}`. Remove that line if it is a title, give every row "
          "all its fields, and put double quotes around one that holds `{}` or a line break.",
          counted(std::ssize(fields_), "field"), header_line_, names_.size(), printable(join(names_, ", "), 60),
          printable({&*separator_, 1})));
    }
    // Joining files leaves their headers between the rows.
    if (fields_ == names_ && names_.size() > 1) throw fault("the row repeats the header. Remove it.");
    for (std::size_t i = 0; i < names_.size(); ++i) {
      append_json_string(json += i == 0 ? '{' : ',', names_[i]);
      append_json_string(json += ':', fields_[i]);
    }
    json += '}';
    return row_line_;
  }

  /// Reads the next row that is not blank into `fields_`.
  bool read_row() {
    while (std::optional<std::string_view> line = lines_.next()) {
      row_line_ = lines_.number();
      if (is_blank(*line)) continue;
      if (names_.empty() && line->size() == 5 && line->starts_with("sep=")) {  // As Excel writes it.
        separator_ = line->back();
        continue;
      }
      // The Markdown fence around what a chat model wrote.
      is_fenced_ = is_fenced_ || (names_.empty() && line->starts_with("```"));
      if (row_line_ <= title_lines_ || (is_fenced_ && (names_.empty() ? line->starts_with("```") : *line == "```")))
        continue;
      if (!separator_) separator_ = separator_in(*line, is_tsv_);
      split_fields(*line);
      // `""` is how a row with one empty field is written.
      if (*line == R"("")" || !std::ranges::all_of(fields_, is_blank)) return true;
    }
    return false;
  }

  void split_fields(std::string_view rest) {
    fields_.clear();
    for (;; rest.remove_prefix(1)) {
      if (is_spaced_ && !fields_.empty() && rest.starts_with(' ')) rest.remove_prefix(1);
      const std::size_t start = rest.find_first_not_of(' ');
      if (start != std::string_view::npos && rest[start] == '"' && (start == 0 || *separator_ != '\t')) {
        rest.remove_prefix(start + 1);
        fields_.push_back(take_quoted(rest));
      } else {
        fields_.emplace_back(rest.substr(0, rest.find(*separator_)));
        rest.remove_prefix(fields_.back().size());
      }
      if (rest.empty()) return;
    }
  }

  /// Takes a field whose opening quote is gone, reading further lines into `rest` as needed.
  std::string take_quoted(std::string_view& rest) {
    std::string field;
    for (;;) {
      const std::size_t quote = rest.find('"');
      field += rest.substr(0, quote);
      if (quote == std::string_view::npos) {
        if (field.size() > max_record_bytes) throw too_long(lines_.stream().path(), row_line_, "Close its quotes");
        const std::optional<std::string_view> line = lines_.next();
        if (!line)
          throw fault("a quoted field is never closed. Add the quote, or copy the file again if it is cut short.");
        field += '\n';
        rest = *line;
        continue;
      }
      rest.remove_prefix(quote + 1);
      if (!rest.starts_with('"')) break;
      field += '"';
      rest.remove_prefix(1);
    }
    rest.remove_prefix(std::min(rest.find_first_not_of(' '), rest.size()));
    if (rest.empty() || rest[0] == *separator_) return field;
    throw fault(
        fmt::format(R"(`{}` follows a field's closing quote. Quote the whole field, and write each " in it as "".)",
                    printable(rest, 20)));
  }

  BrokenRow fault(std::string_view problem) const { return {lines_.stream().path(), row_line_, problem}; }
  std::int64_t file_offset() const override { return lines_.stream().file_offset(); }
  bool ignores_case() const override { return true; }

  Lines lines_;
  bool is_tsv_;
  std::int64_t title_lines_;
  std::optional<char> separator_;
  bool is_fenced_ = false;
  bool is_spaced_ = false;  ///< Whether a space follows every separator, as in the header.
  std::vector<std::string> names_;
  std::vector<std::string> fields_;
  std::int64_t header_line_ = 0;
  std::int64_t row_line_ = 0;
};

/// The module is never unloaded, as libarrow keeps threads.
decltype(&keel_open_arrow_rows_v2) load_arrow_module(const fs::path& file, std::string_view kind) {
  constexpr std::string_view module_from_program = KEEL_ARROW_MODULE;
  if (module_from_program.empty()) {
    throw bad_input(
        "{} is {} file, which this build cannot read. Convert it to JSON Lines, or build keel with "
        "-DKEEL_WITH_PARQUET=ON.",
        file.string(), kind);
  }
  std::string fault;
  void* entry = find_in_module(module_from_program, "keel_open_arrow_rows_v2", fault);
  if (entry == nullptr) {
    throw failure("{} is {} file, whose reader does not load: {}. Install keel again, with libparquet.", file.string(),
                  kind, fault);
  }
  return reinterpret_cast<decltype(&keel_open_arrow_rows_v2)>(entry);
}

class ColumnReader final : public RowReader {
 public:
  ColumnReader(const fs::path& file, FileFormat format)
      : file_(file), kind_(format == FileFormat::parquet ? "a Parquet" : "an Arrow") {
    const auto open = load_arrow_module(file, kind_);
    try {
      rows_.reset(open(file.c_str(), format == FileFormat::parquet));
    } catch (const std::exception& cause) {
      throw damaged(cause);
    }
  }

  std::int64_t count_records() override {
    try {
      return rows_->count_rows();
    } catch (const std::exception& cause) {
      throw damaged(cause);
    }
  }

 private:
  std::optional<std::int64_t> append_row(std::string& json) override {
    const std::size_t begin = json.size();
    try {
      if (!rows_->append_next(json)) return std::nullopt;
    } catch (const std::exception& cause) {
      throw damaged(cause);
    }
    ++row_;
    if (json.size() - begin > max_record_bytes) throw too_long(file_, row_, "Split it into several");
    return row_;
  }

  Error damaged(const std::exception& cause) const {
    return bad_input("{} does not read as {} file{}: {}. Copy or download it again.", file_.string(), kind_,
                     row_ > 0 ? fmt::format(" after row {}", row_) : "", printable(cause.what(), 200));
  }

  std::int64_t file_offset() const override { return rows_->file_offset(); }

  fs::path file_;
  std::string_view kind_;
  std::unique_ptr<ArrowRows> rows_;
  std::int64_t row_ = 0;
};

}  // namespace

std::unique_ptr<BlockReader> open_table_blocks(const fs::path& file, FileFormat format) {
  return std::make_unique<TableReader>(file, format);
}

std::unique_ptr<BlockReader> open_line_blocks(const fs::path& file) { return std::make_unique<LineReader>(file); }

std::unique_ptr<BlockReader> open_column_blocks(const fs::path& file, FileFormat format) {
  return std::make_unique<ColumnReader>(file, format);
}

}  // namespace keel
