#include "tokenizer/bpe/merge_table.h"

#include <algorithm>
#include <array>
#include <functional>
#include <queue>

#include "tokenizer/unicode.h"

namespace keel::tokenizer {

MergeTable::MergeTable(const Vocabulary& vocabulary, std::string_view continuation_prefix)
    : prefix_size_(continuation_prefix.size()), edges_(vocabulary.id_limit()), joinable_(seam_count, prefix_size_ > 0) {
  for (std::int32_t id = 0; id < vocabulary.id_limit(); ++id) {
    const std::string* token = vocabulary.spelling(id);
    if (token == nullptr || token->empty()) continue;
    edges_[id] = {character_at(*token, 0).code, character_before(*token, token->size()).code};
  }
}

bool MergeTable::add(const Vocabulary& vocabulary, std::string_view left, std::string_view right) {
  if (right.size() < prefix_size_) return false;
  const auto left_id = vocabulary.find(left);
  const auto right_id = vocabulary.find(right);
  const auto result = vocabulary.find(std::string(left).append(right.substr(prefix_size_)));
  if (!left_id || !right_id || !result) return false;
  merges_.set(pair_key(*left_id, *right_id), {next_rank_++, *result});
  joinable_[seam(*left_id, *right_id)] = true;
  return true;
}

std::size_t MergeTable::apply(std::span<Symbol> symbols) const {
  return symbols.size() <= short_word ? apply_by_scanning(symbols) : apply_with_heap(symbols);
}

MergeTable::Merge MergeTable::merge_of(const Symbol& left, const Symbol& right) const {
  const Merge* merge = merges_.find(pair_key(left.id, right.id));
  return merge == nullptr ? Merge{} : *merge;
}

// Quadratic, but the fastest way for the short words that make up nearly all text.
std::size_t MergeTable::apply_by_scanning(std::span<Symbol> symbols) const {
  std::size_t count = symbols.size();
  std::array<Merge, short_word> with_next;
  for (std::size_t i = 0; i + 1 < count; ++i) with_next[i] = merge_of(symbols[i], symbols[i + 1]);
  while (count > 1) {
    std::size_t best = 0;
    for (std::size_t i = 1; i + 1 < count; ++i) best = with_next[i].rank < with_next[best].rank ? i : best;
    if (with_next[best].rank == no_rank) break;
    symbols[best] = {with_next[best].result, symbols[best + 1].end};
    --count;
    for (std::size_t i = best + 1; i < count; ++i) {
      symbols[i] = symbols[i + 1];
      with_next[i] = with_next[i + 1];
    }
    if (best > 0) with_next[best - 1] = merge_of(symbols[best - 1], symbols[best]);
    if (best + 1 < count) with_next[best] = merge_of(symbols[best], symbols[best + 1]);
  }
  return count;
}

std::size_t MergeTable::apply_with_heap(std::span<Symbol> symbols) const {
  struct Link {
    std::size_t previous;
    std::size_t next;
    Merge with_next;
  };
  using Candidate = std::pair<std::uint32_t, std::size_t>;  // Rank and position.

  const std::size_t count = symbols.size();
  std::vector<Link> links(count);
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](std::size_t at) {
    Link& link = links[at];
    link.with_next = link.next < count ? merge_of(symbols[at], symbols[link.next]) : Merge{};
    if (link.with_next.rank != no_rank) candidates.emplace(link.with_next.rank, at);
  };
  for (std::size_t at = 0; at < count; ++at) {
    links[at] = {.previous = at - 1, .next = at + 1};
    consider(at);
  }
  while (!candidates.empty()) {
    const auto [rank, at] = candidates.top();
    candidates.pop();
    Link& link = links[at];
    if (link.with_next.rank != rank) continue;  // One of the two has merged since.
    Link& absorbed = links[link.next];
    symbols[at] = {link.with_next.result, symbols[link.next].end};
    absorbed.with_next = {};
    link.next = absorbed.next;
    if (link.next < count) links[link.next].previous = at;
    if (at > 0) consider(link.previous);
    consider(at);
  }
  std::size_t kept = 0;
  for (std::size_t at = 0; at < count; at = links[at].next) symbols[kept++] = symbols[at];
  return kept;
}

}  // namespace keel::tokenizer
