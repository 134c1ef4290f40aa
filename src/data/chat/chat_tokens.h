#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "data/jinja/value.h"
#include "tokenizer/tokenizer.h"

namespace keel {

/// A token that can open or close a turn, and where it lies in a text.
struct Marker {
  TokenId id = 0;
  std::size_t begin = 0;
  std::size_t end = 0;
};

/// A tokenizer as a chat template sees it.
class ChatTokens {
 public:
  /// `path` is where the tokenizer's files are, and `end` the token that ends a text.
  ChatTokens(const fs::path& path, const Tokenizer& tokenizer, TokenId end);

  const Tokenizer& tokenizer() const { return *tokenizer_; }
  TokenId end() const { return end_; }
  const std::string& begin_text() const { return begin_text_; }  ///< Empty if there is no such token.
  const std::string& end_text() const { return end_text_; }
  /// bos_token, eos_token and the other special tokens, by those names.
  const jinja::Members& variables() const { return variables_; }

  /// The token that the text spells, if it is just one.
  std::optional<TokenId> token_of(std::string_view text) const;
  bool is_marker(TokenId id) const;
  std::vector<Marker> markers_in(std::string_view text) const;
  /// The length of what two texts start with, without a part of one of the first's markers.
  std::size_t shared_start(std::string_view text, std::string_view other) const;

 private:
  std::string spelling_of(TokenId id) const;

  const Tokenizer* tokenizer_;
  TokenId end_;
  std::string begin_text_;
  std::string end_text_;
  jinja::Members variables_;
};

/// The length of what two texts start with, in whole characters.
std::size_t common_length(std::string_view a, std::string_view b);

/// The JSON file of that name among the tokenizer's; undefined if there is none.
jinja::Value read_tokenizer_json(const fs::path& tokenizer_path, std::string_view name);

}  // namespace keel
