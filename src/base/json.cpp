#include "base/json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"

namespace keel {
namespace {

// Copying and printing a value recurse, so nesting is bounded far above any real file's.
constexpr int max_depth = 200;

bool nests_too_deeply(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (in_string && c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (in_string) continue;
    if ((c == '[' || c == '{') && ++depth > max_depth) return true;
    if (c == ']' || c == '}') --depth;
  }
  return false;
}

/// Python writes Infinity, which JSON lacks, for settings with no limit. A huge number of its length stands in.
std::string with_finite_numbers(std::string_view text) {
  std::string json(text);
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (in_string && text[i] == '\\') {
      ++i;
    } else if (text[i] == '"') {
      in_string = !in_string;
    } else if (!in_string && text.substr(i).starts_with("Infinity")) {
      json.replace(i, 8, "1.0e+308");
    }
  }
  return json;
}

}  // namespace

Json parse_json_object(std::string_view text, std::string_view origin) {
  if (nests_too_deeply(text)) throw bad_input("{} nests deeper than {} levels. Check the file.", origin, max_depth);
  Json value;
  try {
    value =
        text.find("Infinity") == std::string_view::npos ? Json::parse(text) : Json::parse(with_finite_numbers(text));
  } catch (const Json::exception& error) {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);
    throw bad_input("{} is not valid JSON: {}. Repair it or fetch it again.", origin, printable(reason, 200));
  }
  if (!value.is_object()) {
    throw bad_input("{} holds a JSON {} where an object is expected. Check the file.", origin, value.type_name());
  }
  return value;
}

Json read_json_object(const fs::path& path) { return parse_json_object(read_text_file(path), path.string()); }

void write_json(const fs::path& path, const Json& value) {
  write_file_atomically(path, value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace keel
