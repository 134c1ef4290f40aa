#include "tokenizer/bpe/bpe_model.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "tokenizer/bpe/byte_alphabet.h"

namespace keel::tokenizer {
namespace {

// Merging takes 64 bytes a character, so a long word is merged a window at a time. The end of a window is merged again
// with what follows it.
constexpr std::size_t window_symbols = 1 << 16;
constexpr std::size_t unsettled_symbols = 1 << 13;

/// Merges a copy of the symbols. Each token's `end` is the number of symbols up to its end.
std::vector<Symbol> merge_counting(const MergeTable& merges, std::span<const Symbol> symbols) {
  std::vector<Symbol> tokens(symbols.size());
  for (std::size_t i = 0; i < symbols.size(); ++i) tokens[i] = {symbols[i].id, i + 1};
  tokens.resize(merges.apply(tokens));
  return tokens;
}

}  // namespace

BpeModel::BpeModel(BpeDefinition definition, bool takes_bytes)
    : vocabulary_(std::move(definition.vocabulary)),
      merges_(std::move(definition.merges)),
      options_(std::move(definition.options)),
      takes_bytes_(takes_bytes),
      has_affixes_(!options_.continuation_prefix.empty() || !options_.word_suffix.empty()) {
  index_characters();
  index_whole_words();
}

void BpeModel::index_characters() {
  constexpr std::string_view digits = "0123456789ABCDEF";
  for (std::size_t byte = 0; byte < 256; ++byte) {
    const std::string character(1, static_cast<char>(byte));
    if (!has_affixes_) one_byte_ids_[byte] = vocabulary_.find(spelling_of(character, 0, 1));
    if (options_.byte_fallback) {
      fallback_ids_[byte] = vocabulary_.find(std::string{'<', '0', 'x', digits[byte / 16], digits[byte % 16], '>'});
    }
  }
}

void BpeModel::index_whole_words() {
  std::vector<Symbol> symbols;
  for (std::int32_t id = 0; id < vocabulary_.id_limit(); ++id) {
    const std::string* word = vocabulary_.spelling(id);
    if (word == nullptr) continue;
    if (takes_bytes_) {
      auto bytes = spelled_bytes(*word);
      if (!bytes) continue;
      word = &raw_spellings_.emplace_back(std::move(*bytes));
    }
    const bool is_reached = !has_affixes_ && id != options_.unknown && split_into_characters(*word, symbols, [] {}) &&
                            merges_.apply(symbols) == 1 && symbols[0].id == id;
    const auto merged_from = static_cast<std::uint32_t>(is_reached ? symbols.size() : 0);
    if (is_reached || options_.ignore_merges) whole_words_.set(*word, {id, merged_from});
  }
}

void BpeModel::encode(std::string_view word, std::vector<Symbol>& symbols, const Sink& take) const {
  if (const WholeWord* whole = whole_words_.find(word)) {
    const Symbol token{whole->id, word.size()};
    return take({&token, 1});
  }
  Front front;
  const auto make_room = [&] { merge_front(word, symbols, false, front, take); };
  if (!split_into_characters(word, symbols, make_room) && options_.missing_unknown) {
    throw bad_input(
        "the text \"{}\" needs the tokenizer's unk_token \"{}\", which its vocabulary lacks. Correct model.unk_token "
        "in tokenizer.json.",
        printable(word, 40), printable(*options_.missing_unknown));
  }
  if (!symbols.empty()) merge_front(word, symbols, true, front, take);
}

void BpeModel::merge_front(std::string_view word, std::vector<Symbol>& symbols, bool has_ended, Front& front,
                           const Sink& take) const {
  std::size_t cut = has_ended ? symbols.size() : symbols.size() - 1;
  while (!has_ended && cut > 0 && merges_.may_join(symbols[cut - 1].id, symbols[cut].id)) --cut;
  if (cut > 0 && front.last_token.empty()) {
    const std::size_t begin = std::exchange(front.end, symbols[cut - 1].end);
    take(std::span(symbols).first(merge_by_parts(word, begin, std::span(symbols).first(cut))));
    symbols.erase(symbols.begin(), symbols.begin() + static_cast<std::ptrdiff_t>(cut));
    return;
  }
  std::vector<Symbol> tokens = merge_counting(merges_, std::span(symbols).first(cut > 0 ? cut : symbols.size()));
  while (cut == 0 && tokens.size() > 1 && tokens.back().end + unsettled_symbols > symbols.size()) tokens.pop_back();
  // Tokens are those of the whole word exactly if each two neighbours, merged alone, come out as themselves.
  if (std::vector<Symbol>& pair = front.last_token; !pair.empty()) {
    const std::size_t seam = pair.size();
    std::copy_n(symbols.begin(), tokens.front().end, std::back_inserter(pair));
    if (merge_counting(merges_, pair).front().end != seam) {
      throw bad_input(
          "the tokens of the word that starts \"{}\" depend on text over {} characters away. Put a space in it.",
          printable(word, 40), with_commas(unsettled_symbols));
    }
  }
  const auto settled = symbols.begin() + static_cast<std::ptrdiff_t>(tokens.back().end);
  const std::size_t last_start = tokens.size() > 1 ? tokens[tokens.size() - 2].end : 0;
  front.last_token.assign(cut > 0 ? settled : symbols.begin() + static_cast<std::ptrdiff_t>(last_start), settled);
  for (Symbol& token : tokens) token.end = symbols[token.end - 1].end;
  front.end = tokens.back().end;
  take(tokens);
  symbols.erase(symbols.begin(), settled);
}

template <typename MakeRoom>
bool BpeModel::split_into_characters(std::string_view word, std::vector<Symbol>& symbols,
                                     const MakeRoom& make_room) const {
  symbols.clear();
  bool is_complete = true;
  // As in the library, an unknown token waits for the next known character, so fallback bytes overtake it.
  std::size_t unknown_end = 0;
  const auto release_unknown = [&] {
    if (unknown_end > 0) symbols.push_back({*options_.unknown, std::exchange(unknown_end, 0)});
  };
  for (std::size_t begin = 0, end = 0; begin < word.size(); begin = end) {
    if (symbols.size() >= window_symbols) make_room();
    end = takes_bytes_ ? begin + 1 : character_end(word, begin);
    const auto id = has_affixes_       ? vocabulary_.find(spelling_of(word, begin, end))
                    : end == begin + 1 ? one_byte_ids_[static_cast<unsigned char>(word[begin])]
                                       : vocabulary_.find(word.substr(begin, end - begin));
    if (id) {
      release_unknown();
      symbols.push_back({*id, end});
    } else if (!append_fallback(spelling_of(word, begin, end), end, symbols)) {
      if (!options_.fuse_unknown) release_unknown();
      is_complete = options_.unknown.has_value();
      if (options_.unknown) unknown_end = end;
    }
  }
  release_unknown();
  return is_complete;
}

std::string BpeModel::spelling_of(std::string_view word, std::size_t begin, std::size_t end) const {
  std::string spelling = takes_bytes_ ? spell_byte(word[begin]) : std::string(word.substr(begin, end - begin));
  if (has_affixes_ && begin > 0) spelling.insert(0, options_.continuation_prefix);
  if (has_affixes_ && end == word.size()) spelling += options_.word_suffix;
  return spelling;
}

bool BpeModel::append_fallback(std::string_view spelling, std::size_t end, std::vector<Symbol>& symbols) const {
  for (const unsigned char byte : spelling) {
    if (!fallback_ids_[byte]) return false;
  }
  for (const unsigned char byte : spelling) symbols.push_back({*fallback_ids_[byte], end});
  return true;
}

std::size_t BpeModel::merge_by_parts(std::string_view word, std::size_t begin, std::span<Symbol> symbols) const {
  std::size_t kept = 0;
  for (std::size_t first = 0, last = 0; first < symbols.size(); first = ++last) {
    while (last + 1 < symbols.size() && merges_.may_join(symbols[last].id, symbols[last + 1].id)) ++last;
    const std::size_t end = symbols[last].end;
    const std::span<Symbol> part(&symbols[first], last - first + 1);
    const WholeWord* whole =
        part.size() > 2 && begin < end ? whole_words_.find(word.substr(begin, end - begin)) : nullptr;
    // The count differs if the part also holds fallback bytes of the character before its text.
    if (whole != nullptr && whole->merged_from == part.size()) {
      symbols[kept++] = {whole->id, end};
    } else {
      for (const Symbol& symbol : part.first(part.size() == 1 ? 1 : merges_.apply(part))) symbols[kept++] = symbol;
    }
    begin = end;
  }
  return kept;
}

}  // namespace keel::tokenizer
