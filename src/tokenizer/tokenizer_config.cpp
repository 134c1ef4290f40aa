#include "tokenizer/tokenizer_config.h"

#include <charconv>
#include <map>
#include <memory>
#include <set>

#include "base/text.h"

namespace keel::tokenizer {
namespace {

using TokensById = std::map<TokenId, AddedToken>;

// A missing file reads as an empty object.
JsonDocument read_optional(const fs::path& path) {
  std::error_code ignored;
  return {fs::exists(path, ignored) ? read_text_file(path) : "{}", path.string()};
}

TokensById read_decoder_table(const JsonNode& table) {
  TokensById tokens;
  for (const auto& [key, node] : table.members()) {
    TokenId id = -1;
    const char* end = std::from_chars(key.data(), key.data() + key.size(), id).ptr;
    if (id < 0 || end != key.data() + key.size()) node.malformed("its key is not a token id");
    tokens[id] = read_added_token(node, false);
  }
  return tokens;
}

TokensById read_id_table(const JsonNode& table, const std::vector<AddedToken>& special_tokens) {
  std::set<std::string_view> special;
  for (const AddedToken& token : special_tokens) special.insert(token.content);
  TokensById tokens;
  for (const auto& [content, id] : table.members()) {
    const bool is_special = special.contains(content);
    tokens[id.index()] = {.content = std::string(content), .special = is_special, .normalized = !is_special};
  }
  return tokens;
}

// The special tokens that `preferred` names, or else `settings` does. The begin and end tokens also go into `config`.
std::vector<AddedToken> read_named_tokens(const JsonNode& preferred, const JsonNode& settings,
                                          TokenizerConfig& config) {
  std::vector<AddedToken> tokens;
  const auto add = [&](const JsonNode& node) {
    tokens.push_back(read_added_token(node, true));
    tokens.back().special = true;
  };
  for (const std::string_view key :
       {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}) {
    const JsonNode& source = preferred.has(key) ? preferred : settings;
    if (!source.has(key)) continue;
    const auto node = source.find(key);
    if (node) add(*node);
    if (key == "bos_token") config.begin_token = node ? tokens.back().content : "";
    if (key == "eos_token") config.end_token = node ? tokens.back().content : "";
  }
  for (const std::string_view key : {"additional_special_tokens", "extra_special_tokens"}) {
    const auto list = (preferred.has(key) ? preferred : settings).find(key);
    if (!list) continue;
    if (list->is_object()) {
      for (const auto& member : list->members()) add(member.second);
    } else {
      for (const JsonNode& item : list->items()) add(item);
    }
  }
  return tokens;
}

std::map<std::string, std::string> read_spellings(const JsonNode& settings) {
  std::map<std::string, std::string> spellings;
  for (const auto& section : {std::optional(settings), settings.find("extra_special_tokens"),
                              settings.find("model_specific_special_tokens")}) {
    if (!section || !section->is_object()) continue;
    for (const auto& [key, node] : section->members()) {
      if (key.ends_with("_token") && (node.is_text() || (node.is_object() && node.has("content"))))
        spellings[std::string(key)] = read_added_token(node, true).content;
    }
  }
  return spellings;
}

}  // namespace

TokenizerConfig read_tokenizer_config(const fs::path& folder) {
  const JsonDocument document = read_optional(folder / "tokenizer_config.json");
  const JsonNode settings = document.root();
  TokenizerConfig config{.adds_begin = settings.flag("add_bos_token", false),
                         .adds_end = settings.flag("add_eos_token", false),
                         .legacy = settings.flag("legacy", false),
                         .named_tokens = read_spellings(settings)};
  if (settings.find("add_prefix_space")) config.adds_prefix_space = settings.flag("add_prefix_space", false);
  if (const auto name = settings.find("tokenizer_class")) config.tokenizer_class = name->text();
  if (settings.flag("split_special_tokens", false)) {
    settings.unsupported("option", "split_special_tokens", "tokenizers that keep special tokens whole");
  }

  // added_tokens_decoder supersedes the two older files, which then only fill in what is not named.
  const JsonDocument names = read_optional(folder / "special_tokens_map.json");
  const auto table = settings.find("added_tokens_decoder");
  const std::vector<AddedToken> named =
      table ? read_named_tokens(settings, names.root(), config) : read_named_tokens(names.root(), settings, config);
  TokensById numbered =
      table ? read_decoder_table(*table) : read_id_table(read_optional(folder / "added_tokens.json").root(), named);

  std::set<std::string> seen{""};
  for (auto& [id, token] : numbered) {
    token.id = id;
    if (seen.insert(token.content).second) config.added_tokens.push_back(token);
  }
  for (const AddedToken& token : named) {
    if (seen.insert(token.content).second) config.added_tokens.push_back(token);
  }
  return config;
}

SpecialTokens configured_special_tokens(const TokenizerConfig& config, const FindToken& find_token) {
  // Where the files are silent, transformers' classes for GPT-2, Qwen and Llama supply these names.
  const auto resolve = [&](const std::optional<std::string>& name, const std::string& llama_default) {
    if (name) return name->empty() ? std::nullopt : find_token(*name);
    const auto gpt2_default = find_token("<|endoftext|>");
    return gpt2_default ? gpt2_default : find_token(llama_default);
  };
  SpecialTokens special{.end = resolve(config.end_token, "</s>")};
  if (const auto begin = resolve(config.begin_token, "<s>"); begin && config.adds_begin) special.prefix = {*begin};
  if (special.end && config.adds_end) special.suffix = {*special.end};
  return special;
}

}  // namespace keel::tokenizer
