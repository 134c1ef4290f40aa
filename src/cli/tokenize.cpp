#include "cli/tokenize.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/io/line_reader.h"
#include "base/json.h"
#include "base/parallel.h"
#include "base/text.h"

namespace keel {
namespace {

/// A blank line gives nothing.
std::string tokenize_line(const Tokenizer& tokenizer, const std::string& line, std::int64_t number) {
  const std::size_t start = line.find_first_not_of(" \t\r", line.starts_with("\xEF\xBB\xBF") ? 3 : 0);
  if (start == std::string::npos) return "";
  const Json text = line[start] == '"' ? Json::parse(line, nullptr, /*allow_exceptions=*/false) : Json();
  if (!text.is_string()) {
    throw bad_input(
        "standard input, line {}: `{}` is not a JSON string in UTF-8. Give each text on one line, in double quotes.",
        number, printable(line, 40));
  }
  return Json(tokenizer.encode(text.get_ref<const std::string&>())).dump() + "\n";
}

}  // namespace

void tokenize_lines(const Tokenizer& tokenizer, int descriptor, Observer& observer) {
  const int threads = available_cores();
  std::int64_t lines_before = 0;
  for (LineReader reader(descriptor); !reader.at_end();) {
    std::vector<std::string> lines = reader.read();
    parallel_for_each(std::ssize(lines), threads, [&](std::int64_t i, int /*worker*/) {
      lines[i] = tokenize_line(tokenizer, lines[i], lines_before + i + 1);
    });
    observer.result(join(lines, ""));
    lines_before += std::ssize(lines);
  }
}

}  // namespace keel
