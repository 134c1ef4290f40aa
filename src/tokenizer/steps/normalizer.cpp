#include "tokenizer/steps/normalizer.h"

#include <utf8proc.h>

#include "tokenizer/steps/normal_forms.h"

namespace keel::tokenizer {
namespace {

TextBuffer to_lowercase(const TextView& source) {
  constexpr char32_t dotted_capital_i = 0x130;  // The one character whose lower case is two.
  TextBuffer result;
  for (std::size_t at = 0; at < source.size(); at = character_end(source.text(), at)) {
    const char32_t code = character_at(source.text(), at).code;
    result.append(to_utf8(utf8proc_tolower(static_cast<utf8proc_int32_t>(code))), source.origin(at));
    if (code == dotted_capital_i) result.append(to_utf8(0x307), source.origin(at));
  }
  return result;
}

Normalizer::Step strip_sides_step(bool left, bool right) {
  return [left, right](const TextView& source) {
    const std::size_t begin = left ? skip_white_space(source.text(), 0) : 0;
    const std::size_t end = right ? skip_white_space_back(source.text(), source.size(), begin) : source.size();
    TextBuffer result;
    result.append(source.slice(begin, end));
    return result;
  };
}

Normalizer::Step substitution_step(Pattern pattern, std::string_view replacement) {
  return [pattern = std::move(pattern), content = std::string(replacement)](const TextView& source) {
    return replace_matches(source, pattern, content);
  };
}

Normalizer::Step read_normalizing_step(const JsonNode& node) {
  const std::string_view type = node.type();
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    const NormalForm form{.compatibility = type[2] == 'K', .composed = type.back() == 'C'};
    return [form](const TextView& source) { return to_normal_form(source, form); };
  }
  if (type == "Lowercase") return to_lowercase;
  if (type == "Strip") return strip_sides_step(node.flag("strip_left", true), node.flag("strip_right", true));
  if (type == "StripAccents") return substitution_step(character_pattern(is_mark), "");
  if (type == "Replace") return substitution_step(read_pattern(node.at("pattern")), node.at("content").text());
  if (type == "Prepend") {
    return [prefix = std::string(node.at("prepend").text())](const TextView& source) {
      return with_prefix(prefix, source);
    };
  }
  node.unsupported("normalizer", type, "NFC, NFD, NFKC, NFKD, Lowercase, Strip, StripAccents, Replace and Prepend");
}

}  // namespace

Normalizer::Normalizer(const std::optional<JsonNode>& component) {
  for (const JsonNode& node : flatten_sequence(component, "normalizers")) steps_.push_back(read_normalizing_step(node));
}

TextView Normalizer::apply(TextView source, TextBuffer& storage) const {
  for (const Step& step : steps_) {
    storage = step(source);
    source = storage.view();
  }
  return source;
}

TextBuffer with_prefix(std::string_view prefix, const TextView& source) {
  TextBuffer result;
  if (source.size() > 0) result.append(prefix, source.origin(0));
  result.append(source);
  return result;
}

TextBuffer replace_matches(const TextView& source, const Pattern& pattern, std::string_view replacement) {
  TextBuffer result;
  std::size_t copied = 0;
  for (const Match& match : pattern(source.text())) {
    result.append(source.slice(copied, match.begin));
    result.append(replacement, source.origin(match.end == 0 ? 0 : match.end - 1));
    copied = match.end;
  }
  result.append(source.slice(copied, source.size()));
  return result;
}

}  // namespace keel::tokenizer
