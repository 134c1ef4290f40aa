#include "tokenizer/steps/pattern.h"

#include <pcre2.h>

#include <array>
#include <memory>
#include <new>

#include "base/error.h"
#include "base/text.h"
#include "tokenizer/steps/regex_dialect.h"
#include "tokenizer/unicode.h"

namespace keel::tokenizer {
namespace {

// PCRE2's default of ten million steps is reached by one run of that many spaces.
constexpr std::uint32_t match_limit = 1'000'000'000;

template <typename Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

template <typename Object>
Owned<Object> own(Object* object, void (*release)(Object*)) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, release};
}

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 200> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

Owned<pcre2_code> compile(const std::string& expression) {
  const auto context = own(pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.data()), expression.size(),
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, context.get());
  if (code == nullptr) throw UnusableRegex(describe(error));
  return {code, pcre2_code_free};
}

class Regex {
 public:
  explicit Regex(std::string_view expression)
      : expression_(expression),
        code_(compile(oniguruma_to_pcre(expression))),
        has_jit_(pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE) == 0),
        context_(own(pcre2_match_context_create(nullptr), pcre2_match_context_free)) {
    pcre2_set_match_limit(context_.get(), match_limit);
  }

  std::vector<Match> find_all(std::string_view text) const {
    std::vector<Match> matches;
    if (text.empty()) return matches;
    const auto data = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data.get());
    for (std::size_t from = 0; from <= text.size() && search(text, from, data.get());) {
      const Match match{bounds[0], bounds[1]};
      const bool is_empty = match.begin == match.end;
      // An empty match that touches the previous match does not count.
      if (!is_empty || matches.empty() || matches.back().end != match.end) matches.push_back(match);
      from = is_empty ? character_end(text, match.end) : match.end;
    }
    return matches;
  }

 private:
  bool search(std::string_view text, std::size_t from, pcre2_match_data* data) const {
    const auto* subject = reinterpret_cast<PCRE2_SPTR>(text.data());
    int status = has_jit_ ? pcre2_jit_match(code_.get(), subject, text.size(), from, 0, data, context_.get()) : 0;
    // A long repeat of a group fills the JIT's small stack; the interpreter backtracks on the heap.
    if (!has_jit_ || status == PCRE2_ERROR_JIT_STACKLIMIT) {
      status =
          pcre2_match(code_.get(), subject, text.size(), from, PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT, data, context_.get());
    }
    if (status >= 0 || status == PCRE2_ERROR_NOMATCH) return status >= 0;
    throw bad_input("the tokenizer's expression \"{}\" cannot be run on the text \"{}\": {}. Shorten that text.",
                    printable(expression_), printable(text.substr(from), 40), describe(status));
  }

  std::string expression_;
  Owned<pcre2_code> code_;
  bool has_jit_;
  Owned<pcre2_match_context> context_;
};

}  // namespace

Pattern literal_pattern(std::string_view literal) {
  if (literal.empty()) return regex_pattern("");
  return [wanted = std::string(literal)](std::string_view text) {
    std::vector<Match> matches;
    for (std::size_t at = text.find(wanted); at != std::string_view::npos; at = text.find(wanted, at + wanted.size())) {
      matches.push_back({at, at + wanted.size()});
    }
    return matches;
  };
}

Pattern character_pattern(bool (*is_member)(char32_t)) {
  return [is_member](std::string_view text) {
    std::vector<Match> matches;
    for (std::size_t at = 0; at < text.size();) {
      const Character next = character_at(text, at);
      if (is_member(next.code)) matches.push_back({at, at + next.size});
      at += next.size;
    }
    return matches;
  };
}

Pattern regex_pattern(std::string_view expression) {
  return [regex = std::make_shared<const Regex>(expression)](std::string_view text) { return regex->find_all(text); };
}

Pattern read_pattern(const JsonNode& node) {
  if (const auto literal = node.find("String")) return literal_pattern(literal->text());
  const JsonNode expression = node.at("Regex");
  try {
    return regex_pattern(expression.text());
  } catch (const UnusableRegex& error) {
    expression.unsupported("expression", expression.text(),
                           "most of Oniguruma's syntax, but stopped at: " + printable(error.what()));
  }
}

}  // namespace keel::tokenizer
