#include "tokenizer/vocabulary.h"

namespace keel::tokenizer {
namespace {

// Tables are indexed by id, so a stray huge id must not size them.
constexpr std::size_t max_unused_ids = 1 << 20;

}  // namespace

Vocabulary::Vocabulary(const JsonNode& node) {
  const auto entries = node.members();
  spellings_.reserve(entries.size());
  for (const auto& [token, id_node] : entries) {
    const auto id = static_cast<std::size_t>(id_node.index());
    if (id >= entries.size() + max_unused_ids) id_node.malformed("the id is far beyond the size of the vocabulary");
    if (id >= spellings_.size()) spellings_.resize(id + 1);
    if (spellings_[id]) id_node.malformed("another token has the same id");
    spellings_[id] = token;
  }
  for (const auto& [token, id_node] : entries) {
    if (find(token)) id_node.malformed("the token comes twice");
    ids_.set(*spellings_[id_node.index()], id_node.index());
  }
  size_ = static_cast<std::int32_t>(entries.size());
}

}  // namespace keel::tokenizer
