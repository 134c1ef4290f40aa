#pragma once

#include <set>

#include "base/files.h"
#include "config/run_config.h"
#include "tokenizer/tokenizer.h"

namespace keel {

/// The tokenizer that a run trains: the given one, with the special tokens that the run asks for.
class RunTokenizer {
 public:
  /// `path` holds a tokenizer. `markers` are the tokens that a template other than the model's own prints.
  RunTokenizer(fs::path path, const std::vector<std::string>& asked_for, const std::vector<std::string>& markers);

  const Tokenizer& get();
  /// get() loads it again.
  void release() { loaded_.reset(); }

  /// The spellings that its files lack as added tokens.
  const std::vector<std::string>& new_tokens() const { return new_tokens_; }
  /// The size of the vocabulary, without the placeholders of side inputs at its end that the run does not ask for.
  std::int64_t text_vocabulary_size();
  /// Those of all its added tokens, ascending.
  std::vector<std::int64_t> added_ids();
  /// Those asked for, and the markers, if the given tokenizer's own settings and templates make no use of them.
  std::set<std::int64_t> unfamiliar_ids();

 private:
  fs::path path_;
  std::vector<std::string> wanted_;
  std::vector<std::string> new_tokens_;
  std::unique_ptr<Tokenizer> loaded_;
};

}  // namespace keel
