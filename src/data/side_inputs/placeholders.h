#pragma once

#include <map>

#include "data/dataset_options.h"
#include "data/side_inputs/modality.h"

namespace keel {

struct SideInputType;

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
  std::map<TokenId, TokenId> markers_;  // by the id of a placeholder that is a special token
  std::vector<const Modality*> cutting_;
};

/// The text with keel's placeholders in the place of the model's own.
std::string with_plain_placeholders(std::string text, const SideInputReaders& readers);

/// The chat template for an export: if it knows only text, it first writes the model's own placeholders for messages'
/// parts, as transformers' processors need.
std::string taking_file_parts(const std::string& jinja, const std::vector<std::shared_ptr<const SideInputType>>& types);

/// A modality's placeholder, with what follows it where keel writes it.
std::string written_placeholder(const Modality& modality, const SideInputReaders& readers);

/// The prompt, led by a placeholder for each input whose modality has none in it or in the `rest` of its record.
std::string with_placeholders(const std::string& prompt, std::string_view rest, const std::vector<SideInput>& inputs,
                              const SideInputReaders& readers);

/// The first inputs of each modality, as many as the tokens have markers for.
std::vector<SideInput> inputs_marked_in(const std::vector<TokenId>& tokens, std::vector<SideInput> inputs);

/// What is wrong if the tokens do not have one marker for each input; else empty.
std::string find_marker_mismatch(const std::vector<SideInput>& inputs, const std::vector<TokenId>& tokens);

/// For each of the tokens' markers in turn, the index of its input. They must match.
std::vector<std::size_t> order_of_markers(const std::vector<SideInput>& inputs, const std::vector<TokenId>& tokens);

}  // namespace keel
