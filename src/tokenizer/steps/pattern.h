#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/json_node.h"

namespace keel::tokenizer {

struct Match {
  std::size_t begin;
  std::size_t end;
};

/// Finds all matches in valid UTF-8, in order and without overlap. Threads may call it at once.
using Pattern = std::function<std::vector<Match>(std::string_view)>;

Pattern literal_pattern(std::string_view literal);

/// Each character of the class is a match of its own.
Pattern character_pattern(bool (*is_member)(char32_t));

/// The expression is in Oniguruma's dialect. Throws UnusableRegex.
Pattern regex_pattern(std::string_view expression);

/// Reads {"String": ...} or {"Regex": ...}.
Pattern read_pattern(const JsonNode& node);

/// What the library counts as part of a word outside a file's own expressions, as members of a regex class.
inline const std::string word_characters = R"(\w\x{200C}\x{200D})";

}  // namespace keel::tokenizer
