#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/bpe/flat_map.h"
#include "tokenizer/vocabulary.h"

namespace keel::tokenizer {

/// A token within a word, and the offset in the word at which it ends.
struct Symbol {
  std::int32_t id;
  std::size_t end;
};

/// The ranked merges of a BPE model, and the algorithm that applies them.
class MergeTable {
 public:
  /// `continuation_prefix` is what the vocabulary puts before a token that does not start a word.
  MergeTable(const Vocabulary& vocabulary, std::string_view continuation_prefix);

  /// Gives the pair the next rank. False if either token or their union is not in the vocabulary.
  [[nodiscard]] bool add(const Vocabulary& vocabulary, std::string_view left, std::string_view right);

  /// False only if no merge ever joins two neighbours, whatever they grow into. A word can be cut
  /// there, which keeps the work local even when no pre-tokenizer cuts the text.
  bool may_join(std::int32_t left, std::int32_t right) const { return joinable_[seam(left, right)]; }

  /// Merges in place, lowest rank first and then leftmost. Returns how many symbols remain.
  std::size_t apply(std::span<Symbol> symbols) const;

 private:
  static constexpr std::uint32_t no_rank = std::numeric_limits<std::uint32_t>::max();
  static constexpr std::size_t seam_count = 1 << 19;
  static constexpr std::size_t short_word = 32;

  struct Merge {
    std::uint32_t rank = no_rank;
    std::int32_t result = 0;
  };

  /// A token's first and last characters. Merging keeps the outer ones.
  struct Edges {
    char32_t first = 0;
    char32_t last = 0;
  };

  static std::uint64_t pair_key(std::uint32_t left, std::uint32_t right) { return std::uint64_t{left} << 32 | right; }

  std::size_t seam(std::int32_t left, std::int32_t right) const {
    return scramble64(pair_key(edges_[left].last, edges_[right].first)) % seam_count;
  }

  Merge merge_of(const Symbol& left, const Symbol& right) const;
  std::size_t apply_by_scanning(std::span<Symbol> symbols) const;
  std::size_t apply_with_heap(std::span<Symbol> symbols) const;

  std::size_t prefix_size_;
  FlatMap<std::uint64_t, Merge> merges_;
  std::uint32_t next_rank_ = 0;
  std::vector<Edges> edges_;
  std::vector<bool> joinable_;  ///< By hash of the two characters that meet; a collision only forgoes a cut.
};

}  // namespace keel::tokenizer
