#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "tokenizer/added_tokens.h"
#include "tokenizer/tokenizer.h"

namespace keel::tokenizer {

/// What transformers reads beside the vocabulary: tokenizer_config.json, special_tokens_map.json and
/// added_tokens.json, with the precedence that it gives them.
struct TokenizerConfig {
  /// Those with an id, in its order, and then the special tokens that are only named. No content comes twice.
  std::vector<AddedToken> added_tokens;
  /// Unset if no file mentions the token, and empty if one says that there is none.
  std::optional<std::string> begin_token;
  std::optional<std::string> end_token;
  bool adds_begin = false;
  bool adds_end = false;
  std::optional<bool> adds_prefix_space;
  bool legacy = false;  ///< SentencePiece's leading space also follows each added token.
  std::string tokenizer_class;
  std::map<std::string, std::string> named_tokens;  ///< By the settings' keys that end in `_token`.
};

TokenizerConfig read_tokenizer_config(const fs::path& folder);

using FindToken = std::function<std::optional<TokenId>(const std::string&)>;

/// The end token, and the prefix and suffix that add_bos_token and add_eos_token ask for.
SpecialTokens configured_special_tokens(const TokenizerConfig& config, const FindToken& find_token);

}  // namespace keel::tokenizer
