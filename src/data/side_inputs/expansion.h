#pragma once

#include "data/side_inputs/side_input_type.h"

namespace keel {

/// Puts the tokens of a sample's side inputs in the place of their markers.
class Expansion {
 public:
  /// `files` has what each of the `inputs` holds. Those must outlive it.
  Expansion(std::vector<SideInput>& inputs, std::vector<LoadedInput> files, const SideInputReaders& readers);

  /// For a record of token ids: turns the model's placeholder ids into a marker for each input, whether the record has
  /// one id for it or one for each of its features. `labels` has one for each token, here and below.
  void mark_placeholder_ids(std::vector<TokenId>& tokens, std::vector<TokenId>& labels);

  /// The new tokens have no labels. The inputs get their tokens and grids, and come out in the order of their markers.
  /// Returns what is wrong, if anything. Only captions need the tokenizer.
  std::string expand_markers(std::vector<TokenId>& tokens, std::vector<TokenId>& labels, const Tokenizer* tokenizer);

 private:
  struct File {
    LoadedInput loaded;
    const SideInputType* type;
    std::vector<TokenId> tokens;  // once they are known, and with them each grid's `first`

    /// Takes them from `given`, which starts with its first placeholder id. False if those do not lie as its grids do.
    bool take_tokens(std::span<const TokenId> given);
    void spell_tokens(const Tokenizer* tokenizer);
  };

  void mark_ids_of(const SideInputType& type, std::vector<TokenId>& tokens, std::vector<TokenId>& labels);

  std::vector<SideInput>& inputs_;
  const SideInputReaders& readers_;
  std::vector<File> files_;
  std::string fault_;
};

}  // namespace keel
