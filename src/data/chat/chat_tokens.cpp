#include "data/chat/chat_tokens.h"

#include <map>

#include "base/error.h"
#include "base/text.h"
#include "data/formats/text_stream.h"
#include "data/jinja/json.h"
#include "tokenizer/loading.h"

namespace keel {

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

std::vector<Marker> ChatTokens::markers_in(std::string_view text) const {
  std::vector<Marker> markers;
  for (const TokenId id : tokenizer_->encode(text)) {
    const std::string spelling(id == end_ ? end_text_ : trim_start(tokenizer_->decode({&id, 1}, false)));
    // Not every tokenizer marks such tokens as special.
    const bool is_marker = id == end_ || tokenizer_->decode({&id, 1}, true).empty() ||
                           (spelling.size() > 2 && spelling.starts_with('<') && spelling.ends_with('>'));
    if (!is_marker || spelling.empty()) continue;
    const std::size_t begin = text.find(spelling, markers.empty() ? 0 : markers.back().end);
    if (begin != std::string_view::npos) markers.push_back({id, begin, begin + spelling.size()});
  }
  return markers;
}

}  // namespace keel
