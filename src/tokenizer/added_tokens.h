#pragma once

#include <bitset>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tokenizer/bpe/flat_map.h"
#include "tokenizer/json_node.h"
#include "tokenizer/steps/aligned_text.h"
#include "tokenizer/steps/pattern.h"

namespace keel::tokenizer {

/// A token that is cut out of the text before the model sees it.
struct AddedToken {
  std::string content;
  std::optional<std::int32_t> id;
  bool special = false;      ///< Decoding may skip it.
  bool normalized = false;   ///< It is sought in the normalized text.
  bool lstrip = false;       ///< It swallows the white space before it.
  bool rstrip = false;       ///< It swallows the white space after it.
  bool single_word = false;  ///< It does not match next to a character of a word.
};

/// Reads a token's object, or a bare string. `special` holds unless the object says otherwise.
AddedToken read_added_token(const JsonNode& node, bool special);

/// Finds added tokens in text, leftmost first and then longest.
class AddedTokenFinder {
 public:
  using TakeText = std::function<void(const TextView&)>;
  /// Takes the id, and the token's end in the user's text.
  using TakeToken = std::function<void(std::int32_t, std::size_t)>;

  /// The token must have its id.
  void add(const AddedToken& token);

  /// Hands over the tokens and the stretches between them, none empty, in order.
  void split(const TextView& text, const TakeText& take_text, const TakeToken& take_token) const;

 private:
  const AddedToken* longest_at(std::string_view text) const;
  bool stands_alone(std::string_view text, std::size_t begin, std::size_t end) const;

  // A trie over bytes whose root is node 0.
  FlatMap<std::uint64_t, std::uint32_t> children_;
  std::vector<std::int32_t> token_of_node_{-1};
  std::bitset<256> first_bytes_;
  std::vector<AddedToken> tokens_;
  Pattern word_character_;
};

}  // namespace keel::tokenizer
