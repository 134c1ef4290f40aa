#include "data/formats/table_header.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/text.h"
#include "config/scalars.h"
#include "data/formats/text_stream.h"

namespace keel {
namespace {

constexpr std::size_t most_title_bytes = 16 << 10;
constexpr std::int64_t most_title_lines = 12;

/// Each of these is a whole record.
constexpr std::array lone_field_names{"text", "messages", "conversations", "input_ids"};
constexpr std::array other_field_names{"instruction", "input",    "output", "prompt", "completion",
                                       "response",    "question", "answer", "labels", "system"};

bool is_lone_field_name(const std::string& cell) { return std::ranges::count(lone_field_names, cell) > 0; }
bool is_field_name(const std::string& cell) {
  return is_lone_field_name(cell) || std::ranges::count(other_field_names, cell) > 0;
}

/// The cells of a line that are not blank, without quotes and in lower case.
std::vector<std::string> filled_cells(std::string_view line, char separator) {
  std::vector<std::string> cells(1);
  bool quoted = false;
  for (const char c : line) {
    quoted = quoted != (c == '"');
    if (c == separator && !quoted) {
      cells.emplace_back();
    } else if (c != '"') {
      cells.back() += c;
    }
  }
  for (std::string& cell : cells) cell = lower_case(std::string(trim_end(trim_start(cell))));
  std::erase(cells, "");
  return cells;
}

}  // namespace

char separator_in(std::string_view header, bool is_tsv) {
  if (is_tsv && header.find('\t') != std::string_view::npos) return '\t';
  std::string outside_quotes;
  bool quoted = false;
  for (const char c : header) {
    quoted = quoted != (c == '"');
    if (!quoted) outside_quotes += c;
  }
  return std::ranges::max({is_tsv ? '\t' : ',', ',', ';', '\t', '|'}, {},
                          [&](char c) { return std::ranges::count(outside_quotes, c); });
}

std::int64_t lines_above_header(const fs::path& file, bool is_tsv) {
  std::string head;
  TextStream(file).append_to(head, most_title_bytes);
  const std::vector<std::string> lines = split(head, '\n');
  std::size_t widest = 0;
  for (std::int64_t above = 0; above < std::min(std::ssize(lines), most_title_lines); ++above) {
    const std::string& line = lines[above];
    // A quoted field goes on in the next line.
    if (std::ranges::count(line, '"') % 2 != 0) break;
    const std::vector<std::string> cells = filled_cells(line, separator_in(line, is_tsv));
    const auto names = std::ranges::count_if(cells, is_field_name);
    const bool is_alone = cells.size() == 1 && is_lone_field_name(cells[0]);
    if (names >= 2 || (names == 1 && cells.size() > widest) || (is_alone && widest == 1)) return above;
    widest = std::max(widest, cells.size());
  }
  return 0;
}

}  // namespace keel
