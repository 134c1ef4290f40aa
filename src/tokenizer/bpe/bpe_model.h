#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/bpe/flat_map.h"
#include "tokenizer/bpe/merge_table.h"
#include "tokenizer/json_node.h"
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

  using Sink = std::function<void(std::span<const Symbol>)>;

  /// Gives the word's tokens to `take`; those of a very long word come some at a time. `symbols` is scratch space.
  void encode(std::string_view word, std::vector<Symbol>& symbols, const Sink& take) const;

 private:
  struct WholeWord {
    std::int32_t id;
    std::uint32_t merged_from;  ///< How many characters merge into the token, or 0 if merging does not reach it.
  };

  /// What is known of the part of a word that has been merged.
  struct Front {
    std::size_t end = 0;
    std::vector<Symbol> last_token;  ///< Its characters, if the word was cut where a merge could join the two sides.
  };

  void index_characters();
  void index_whole_words();
  /// False if a character outside the vocabulary was dropped. It calls `make_room` whenever `symbols` fills a window.
  template <typename MakeRoom>
  bool split_into_characters(std::string_view word, std::vector<Symbol>& symbols, const MakeRoom& make_room) const;
  std::string spelling_of(std::string_view word, std::size_t begin, std::size_t end) const;
  bool append_fallback(std::string_view spelling, std::size_t end, std::vector<Symbol>& symbols) const;
  /// Merges in place, and returns how many symbols remain. The first starts at `begin` in the word.
  std::size_t merge_by_parts(std::string_view word, std::size_t begin, std::span<Symbol> symbols) const;
  /// Takes from the front of `symbols` what no later character can change, or all if the word `has_ended`.
  void merge_front(std::string_view word, std::vector<Symbol>& symbols, bool has_ended, Front& front,
                   const Sink& take) const;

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
