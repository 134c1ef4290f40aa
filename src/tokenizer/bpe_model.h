#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/flat_map.h"
#include "tokenizer/json_node.h"
#include "tokenizer/merge_table.h"
#include "tokenizer/vocabulary.h"

namespace keel::tokenizer {

struct BpeOptions {
  std::optional<std::int32_t> unknown;  ///< Without it, a character outside the vocabulary is dropped.
  /// An unk_token that the vocabulary lacks. Files have these and work, as long as no text needs it.
  std::optional<std::string> missing_unknown;
  bool fuse_unknown = false;
  bool byte_fallback = false;
  bool ignore_merges = false;  ///< A word that is in the vocabulary is that token, whatever merging would give.
  std::string continuation_prefix;
  std::string word_suffix;
};

/// What the files say about a BPE model.
struct BpeDefinition {
  Vocabulary vocabulary;
  MergeTable merges;
  BpeOptions options;
};

/// Reads the "model" of a tokenizer.json.
BpeDefinition read_bpe_model(const JsonNode& model);

/// Reads vocab.json and the text of merges.txt, which `merges_origin` names in errors.
BpeDefinition read_bpe_files(const JsonNode& vocab, std::string_view merges_text, std::string_view merges_origin);

/// Encodes one word at a time. It never changes after construction, so threads share it freely.
class BpeModel {
 public:
  /// With `takes_bytes`, words are raw bytes that stand for their byte-level spelling.
  BpeModel(BpeDefinition definition, bool takes_bytes);
  BpeModel(const BpeModel&) = delete;
  BpeModel& operator=(const BpeModel&) = delete;

  const Vocabulary& vocabulary() const { return vocabulary_; }

  /// Replaces the contents of `symbols` with the word's tokens.
  void encode(std::string_view word, std::vector<Symbol>& symbols) const;

 private:
  struct WholeWord {
    std::int32_t id;
    std::uint32_t merged_from;  ///< How many characters merge into the token, or 0 if merging does not reach it.
  };

  void index_characters();
  void index_whole_words();
  /// False if a character outside the vocabulary was dropped.
  bool split_into_characters(std::string_view word, std::vector<Symbol>& symbols) const;
  std::string spelling_of(std::string_view word, std::size_t begin, std::size_t end) const;
  bool append_fallback(std::string_view spelling, std::size_t end, std::vector<Symbol>& symbols) const;
  void merge_by_parts(std::string_view word, std::vector<Symbol>& symbols) const;

  Vocabulary vocabulary_;
  MergeTable merges_;
  BpeOptions options_;
  bool takes_bytes_;
  bool has_affixes_;
  std::array<std::optional<std::int32_t>, 256> one_byte_ids_;
  std::array<std::optional<std::int32_t>, 256> fallback_ids_;
  // Most words are one token. This index, made at load, finds those without merging, in place of a cache.
  FlatMap<std::string_view, WholeWord> whole_words_;
  std::deque<std::string> raw_spellings_;
};

}  // namespace keel::tokenizer
