#pragma once

#include "data/jinja/python/objects.h"

namespace keel::jinja {

struct Token {
  enum class Kind { data, print_begin, print_end, block_begin, block_end, name, symbol, constant, end };

  Kind kind;
  int line;
  std::string spelling;  ///< Of a name or a symbol.
  Value value;           ///< Of data or a constant.
};

/// With trim_blocks and lstrip_blocks. The last token is `end`.
std::vector<Token> tokenize(std::string_view source);

[[nodiscard]] inline Error at_line(std::string_view clause, int line) {
  return bad_input("{} (line {})", clause, line);
}

}  // namespace keel::jinja
