#pragma once

#include <map>

#include "base/files.h"
#include "tokenizer/added_tokens.h"
#include "tokenizer/tokenizer.h"

// The tokens that a tokenizer cuts out of text whole, and those that a run adds to them.
namespace keel {

/// As load_tokenizer(), with `added` as special tokens. Those that it lacks get the next ids, in order.
std::unique_ptr<Tokenizer> load_tokenizer_with(const fs::path& path, const std::vector<std::string>& added);

/// Those of that tokenizer, each once, and with no id.
std::vector<tokenizer::AddedToken> list_added_tokens(const fs::path& path, const std::vector<std::string>& added = {});

/// The spellings of the tokens that its settings name, by keys such as "pad_token".
std::map<std::string, std::string> list_named_tokens(const fs::path& path);

/// The id of a text that is one token.
std::optional<TokenId> only_id(const Tokenizer& tokenizer, const std::string& text);

/// The folder beside chat_template.jinja for a model's other templates.
constexpr const char* additional_templates_name = "additional_chat_templates";

}  // namespace keel
