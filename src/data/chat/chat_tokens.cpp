#include "data/chat/chat_tokens.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "data/formats/text_stream.h"
#include "data/jinja/json.h"
#include "tokenizer/loading.h"

namespace keel {
namespace {

std::size_t start_of_character(std::string_view text, std::size_t at) {
  while (at > 0 && at < text.size() && (text[at] & 0xC0) == 0x80) --at;
  return at;
}

}  // namespace

jinja::Value read_tokenizer_json(const fs::path& tokenizer_path, std::string_view name) {
  for (const fs::path& file : tokenizer_files(tokenizer_path)) {
    if (file.filename() != name) continue;
    const std::string text = read_text_file(file);
    try {
      return jinja::from_json(text);
    } catch (const Error& error) {
      throw bad_input("{}: {}. Correct the file, or download it again.", file.string(), error.what());
    }
  }
  return {};
}

ChatTokens::ChatTokens(const fs::path& path, const Tokenizer& tokenizer, TokenId end)
    : tokenizer_(&tokenizer), end_(end) {
  std::map<std::string, std::string> spellings{
      {"bos_token", tokenizer.decode(tokenizer.special_tokens().prefix, false)}};
  for (const char* name : {"special_tokens_map.json", "tokenizer_config.json"}) {
    const jinja::Value settings = read_tokenizer_json(path, name);
    if (!settings.is_dict()) continue;
    for (const jinja::Value& section : {settings, settings.find("extra_special_tokens")}) {
      if (!section.is_dict()) continue;
      for (const auto& [key, token] : section.members()) {
        const jinja::Value spelling = token.is_dict() ? token.find("content") : token;
        if (key.ends_with("_token") && spelling.is_text()) spellings[key] = spelling.as_text();
        if (key == "bos_token" && spelling.is_none()) spellings[key].clear();
      }
    }
  }
  std::string& end_text = spellings["eos_token"];
  if (end_text.empty() || tokenizer.special_tokens().end != end) end_text = tokenizer.decode({&end, 1}, false);
  if (end_text.empty()) {
    throw bad_input("{}: conversations need the text of the end token. Set eos_token in tokenizer_config.json.",
                    path.string());
  }
  begin_text_ = spellings["bos_token"];
  end_text_ = end_text;
  for (const auto& [key, spelling] : spellings) variables_.emplace_back(key, jinja::text(spelling));
}

std::optional<TokenId> ChatTokens::token_of(std::string_view text) const {
  if (text == end_text_) return end_;
  const std::vector<TokenId> ids = tokenizer_->encode(text);
  return ids.size() == 1 ? std::optional(ids.front()) : std::nullopt;
}

std::string ChatTokens::spelling_of(TokenId id) const {
  return std::string(id == end_ ? end_text_ : trim_start(tokenizer_->decode({&id, 1}, false)));
}

bool ChatTokens::is_marker(TokenId id) const {
  const std::string spelling = spelling_of(id);
  // Not every tokenizer marks such tokens as special.
  return !spelling.empty() && (id == end_ || tokenizer_->decode({&id, 1}, true).empty() ||
                               (spelling.size() > 2 && spelling.starts_with('<') && spelling.ends_with('>')));
}

std::vector<Marker> ChatTokens::markers_in(std::string_view text) const {
  std::vector<Marker> markers;
  for (const TokenId id : tokenizer_->encode(text)) {
    if (!is_marker(id)) continue;
    const std::string spelling = spelling_of(id);
    const std::size_t begin = text.find(spelling, markers.empty() ? 0 : markers.back().end);
    if (begin != std::string_view::npos) markers.push_back({id, begin, begin + spelling.size()});
  }
  return markers;
}

std::size_t ChatTokens::shared_start(std::string_view text, std::string_view other) const {
  const std::size_t length = common_length(text, other);
  if (length == text.size()) return length;
  constexpr std::size_t longest_marker = 64;
  const std::size_t from = start_of_character(text, length - std::min(length, longest_marker));
  const std::size_t to = start_of_character(text, std::min(length + longest_marker, text.size()));
  for (const Marker& marker : markers_in(text.substr(from, to - from))) {
    if (from + marker.begin < length && length < from + marker.end) return from + marker.begin;
  }
  return length;
}

std::size_t common_length(std::string_view a, std::string_view b) {
  return start_of_character(a, std::ranges::mismatch(a, b).in1 - a.begin());
}

}  // namespace keel
