#pragma once

#include <algorithm>
#include <string>
#include <utility>

#include "tokenizer/steps/aligned_text.h"
#include "tokenizer/tokenizer.h"

namespace keel::tokenizer {

/// Collects the tokens of one text.
class TokenWriter {
 public:
  explicit TokenWriter(bool wants_ends) : wants_ends_(wants_ends) {}

  bool wants_ends() const { return wants_ends_; }

  /// `end` is in the user's text. Ends never fall, even where normalizing reorders marks.
  void add(TokenId id, std::size_t end) {
    encoding_.ids.push_back(id);
    if (wants_ends_) encoding_.ends.push_back(encoding_.ends.empty() ? end : std::max(end, encoding_.ends.back()));
  }

  /// Adds a token that covers `piece` up to `end`, which is at least 1.
  void add(TokenId id, const TextView& piece, std::size_t end) { add(id, wants_ends_ ? piece.origin(end - 1).end : 0); }

  Encoding take() { return std::move(encoding_); }

 private:
  bool wants_ends_;
  Encoding encoding_;
};

/// What the kinds of tokenizer share.
class TokenizerBase : public Tokenizer {
 public:
  std::vector<TokenId> encode(std::string_view text) const final { return run(text, false).ids; }
  Encoding encode_with_offsets(std::string_view text) const final { return run(text, true); }
  const SpecialTokens& special_tokens() const final { return special_tokens_; }
  std::string fingerprint() const final { return fingerprint_; }

 protected:
  explicit TokenizerBase(std::string fingerprint) : fingerprint_(std::move(fingerprint)) {}

  void set_special_tokens(SpecialTokens tokens) { special_tokens_ = std::move(tokens); }

 private:
  virtual void write_tokens(const TextView& text, TokenWriter& writer) const = 0;
  Encoding run(std::string_view text, bool wants_ends) const;

  std::string fingerprint_;
  SpecialTokens special_tokens_;
};

}  // namespace keel::tokenizer
