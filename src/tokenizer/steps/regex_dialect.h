#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace keel::tokenizer {

/// Its message names the construct that cannot be used.
class UnusableRegex : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// Rewrites an Oniguruma expression, which is what tokenizer.json holds, so that PCRE2 in UTF, UCP
/// and multi-line mode finds the same matches. Throws UnusableRegex for a construct that it cannot vouch for.
std::string oniguruma_to_pcre(std::string_view expression);

}  // namespace keel::tokenizer
