#include "tokenizer/added_tokens.h"

namespace keel::tokenizer {
namespace {

std::uint64_t edge(std::uint64_t node, char byte) { return node << 8 | static_cast<unsigned char>(byte); }

}  // namespace

AddedToken read_added_token(const JsonNode& node, bool special) {
  if (node.is_text()) return {.content = std::string(node.text()), .special = special, .normalized = !special};
  special = node.flag("special", special);
  return {.content = std::string(node.at("content").text()),
          .special = special,
          .normalized = node.flag("normalized", !special),
          .lstrip = node.flag("lstrip", false),
          .rstrip = node.flag("rstrip", false),
          .single_word = node.flag("single_word", false)};
}

void AddedTokenFinder::add(const AddedToken& token) {
  if (token.content.empty()) return;
  std::uint32_t node = 0;
  for (const char byte : token.content) {
    if (children_.find(edge(node, byte)) == nullptr) {
      children_.set(edge(node, byte), static_cast<std::uint32_t>(token_of_node_.size()));
      token_of_node_.push_back(-1);
    }
    node = *children_.find(edge(node, byte));
  }
  token_of_node_[node] = static_cast<std::int32_t>(tokens_.size());
  tokens_.push_back(token);
  first_bytes_.set(static_cast<unsigned char>(token.content[0]));
  if (token.single_word && !word_character_) word_character_ = regex_pattern("[" + word_characters + "]");
}

void AddedTokenFinder::split(const TextView& text, const TakeText& take_text, const TakeToken& take_token) const {
  const std::string_view bytes = text.text();
  std::size_t handed = 0;
  std::size_t white_space_end = 0;  // Saves each token within a run of white space from scanning the rest.
  for (std::size_t at = 0; at < bytes.size();) {
    const AddedToken* token =
        first_bytes_[static_cast<unsigned char>(bytes[at])] ? longest_at(bytes.substr(at)) : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    std::size_t begin = at;
    at += token->content.size();
    if (token->single_word && !stands_alone(bytes, begin, at)) continue;
    if (token->lstrip) begin = skip_white_space_back(bytes, begin, handed);
    if (token->rstrip && white_space_end <= at) white_space_end = skip_white_space(bytes, at);
    const std::size_t end = token->rstrip ? white_space_end : at;
    if (handed < begin) take_text(text.slice(handed, begin));
    if (begin < end) take_token(*token->id, text.origin(end - 1).end);
    handed = end;
  }
  if (handed < bytes.size()) take_text(text.slice(handed, bytes.size()));
}

const AddedToken* AddedTokenFinder::longest_at(std::string_view text) const {
  const AddedToken* longest = nullptr;
  std::uint32_t node = 0;
  for (const char byte : text) {
    const std::uint32_t* child = children_.find(edge(node, byte));
    if (child == nullptr) break;
    node = *child;
    if (token_of_node_[node] >= 0) longest = &tokens_[token_of_node_[node]];
  }
  return longest;
}

bool AddedTokenFinder::stands_alone(std::string_view text, std::size_t begin, std::size_t end) const {
  const std::size_t before = begin == 0 ? 0 : character_before(text, begin).size;
  const std::size_t after = end == text.size() ? 0 : character_at(text, end).size;
  return word_character_(text.substr(begin - before, before)).empty() &&
         word_character_(text.substr(end, after)).empty();
}

}  // namespace keel::tokenizer
