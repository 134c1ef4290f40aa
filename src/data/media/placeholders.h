#pragma once

#include "data/media/medium.h"
#include "tokenizer/tokenizer.h"

namespace keel {

/// What stands for a medium among token ids until its features are counted in. The first is LLaVA's.
constexpr TokenId marker_of(MediumKind kind) { return kind == MediumKind::image ? -200 : -201; }
constexpr bool is_marker(std::int64_t id) {
  return id == marker_of(MediumKind::image) || id == marker_of(MediumKind::video);
}

/// "<image>" or "<video>".
std::string placeholder_of(MediumKind kind);

bool has_placeholder(std::string_view text);

/// The id of a text that the tokenizer takes as one special token.
std::optional<TokenId> special_id(const Tokenizer& tokenizer, const std::string& text);

/// Gives a marker for each placeholder. One that is a special token is tokenised with the text around it, as in
/// transformers; any other cuts the text, as in LLaVA.
class MarkingTokenizer final : public Tokenizer {
 public:
  explicit MarkingTokenizer(const Tokenizer& inner);

  std::vector<TokenId> encode(std::string_view text) const override { return encode_with_offsets(text).ids; }
  Encoding encode_with_offsets(std::string_view text) const override;
  std::string decode(std::span<const TokenId> ids, bool skip_special) const override {
    return inner_.decode(ids, skip_special);
  }
  const SpecialTokens& special_tokens() const override { return inner_.special_tokens(); }
  std::string fingerprint() const override { return inner_.fingerprint(); }

 private:
  const Tokenizer& inner_;
  std::map<TokenId, MediumKind> special_;
  std::vector<MediumKind> cutting_;
};

/// The prompt, led by a line for each medium of a kind that has no placeholder in it or in the `rest` of its record.
std::string with_placeholders(const std::string& prompt, std::string_view rest, const std::vector<Medium>& media);

/// The first media of each kind, as many as the tokens have markers for.
std::vector<Medium> media_marked_in(const std::vector<TokenId>& tokens, std::vector<Medium> media);

/// Puts each medium's unlabelled tokens in the place of its marker, and notes where. `labels` has one for each token.
/// Returns what is wrong if markers and media do not match.
std::string place_media(std::vector<Medium>& media, const MediaFormats& formats, std::vector<TokenId>& tokens,
                        std::vector<TokenId>& labels);

}  // namespace keel
