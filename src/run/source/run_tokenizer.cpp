#include "run/source/run_tokenizer.h"

#include <algorithm>

#include "checkpoint/export/tokenizer_export.h"
#include "data/side_inputs/modality.h"
#include "tokenizer/added_vocabulary.h"

namespace keel {

RunTokenizer::RunTokenizer(fs::path path, const std::vector<std::string>& asked_for,
                           const std::vector<std::string>& markers)
    : path_(std::move(path)), wanted_(asked_for) {
  wanted_.insert(wanted_.end(), markers.begin(), markers.end());
  if (wanted_.empty()) return;
  std::set<std::string> known;
  for (const tokenizer::AddedToken& token : list_added_tokens(path_)) known.insert(token.content);
  for (const std::string& spelling : wanted_) {
    if (known.insert(spelling).second) new_tokens_.push_back(spelling);
  }
}

const Tokenizer& RunTokenizer::get() {
  if (!loaded_) loaded_ = load_tokenizer_with(path_, new_tokens_);
  return *loaded_;
}

std::int64_t RunTokenizer::text_vocabulary_size() {
  std::set<std::int64_t> unused;
  const std::map<std::string, std::string> named = list_named_tokens(path_);
  for (const Modality& modality : modalities()) {
    const auto found = named.find(std::string(modality.name) + "_token");
    if (found == named.end() || std::ranges::count(wanted_, found->second) > 0) continue;
    if (const std::optional<TokenId> id = only_id(get(), found->second)) unused.insert(*id);
  }
  std::int64_t size = get().vocabulary_size();
  while (unused.contains(size - 1)) --size;
  return size;
}

std::vector<std::int64_t> RunTokenizer::added_ids() {
  std::set<std::int64_t> ids;
  for (const tokenizer::AddedToken& token : list_added_tokens(path_, new_tokens_)) {
    if (const std::optional<TokenId> id = only_id(get(), token.content)) ids.insert(*id);
  }
  return {ids.begin(), ids.end()};
}

std::set<std::int64_t> RunTokenizer::unfamiliar_ids() {
  if (wanted_.empty()) return {};
  const std::string templates = chat_templates_in(export_tokenizer({.tokenizer_path = path_}));
  std::set<std::int64_t> ids;
  for (const std::string& spelling : wanted_) {
    const std::optional<TokenId> id = only_id(get(), spelling);
    if (id && templates.find(spelling) == std::string::npos) ids.insert(*id);
  }
  const SpecialTokens& around = get().special_tokens();
  for (const TokenId id : around.prefix) ids.erase(id);
  if (around.end) ids.erase(*around.end);
  return ids;
}

}  // namespace keel
