#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace keel {

using TokenId = std::int32_t;

/// Tokens, and for each the offset in the original text just past the last byte that it covers.
struct Encoding {
  std::vector<TokenId> ids;
  std::vector<std::size_t> ends;
};

struct SpecialTokens {
  std::vector<TokenId> prefix;  ///< What the tokenizer puts before a text, such as a begin token.
  std::vector<TokenId> suffix;  ///< What it puts after a text.
  std::optional<TokenId> end;   ///< The end-of-text token that the tokenizer's files name.
};

/// Text is valid UTF-8. No method adds special tokens. Threads may call all methods at once.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;
  virtual std::vector<TokenId> encode(std::string_view text) const = 0;
  virtual Encoding encode_with_offsets(std::string_view text) const = 0;
  /// Bytes that form no character become U+FFFD. Ids that the tokenizer lacks give no text.
  virtual std::string decode(std::span<const TokenId> ids, bool skip_special) const = 0;
  virtual const SpecialTokens& special_tokens() const = 0;
  /// One more than the largest id, added tokens included. A tokenizer that does not know claims every id.
  virtual std::int64_t vocabulary_size() const { return std::numeric_limits<TokenId>::max(); }
  /// A digest of everything that shapes the ids.
  virtual std::string fingerprint() const = 0;
};

}  // namespace keel
