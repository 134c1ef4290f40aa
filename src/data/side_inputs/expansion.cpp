#include "data/side_inputs/expansion.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "data/side_inputs/placeholders.h"

namespace keel {

Expansion::Expansion(std::vector<SideInput>& inputs, std::vector<LoadedInput> files, const SideInputReaders& readers)
    : inputs_(inputs), readers_(readers) {
  files_.reserve(files.size());
  for (std::size_t i = 0; i < files.size(); ++i)
    files_.push_back({std::move(files[i]), &find_reader(readers, inputs[i].modality)->type()});
}

bool Expansion::File::take_tokens(std::span<const TokenId> given) {
  const auto take_run = [&](std::int64_t size) {
    const std::span<const TokenId> run = given.subspan(tokens.size());
    tokens.resize(tokens.size() + size);
    return std::ssize(run) >= size && std::ranges::count(run.first(size), *type->token_id) == size;
  };
  if (loaded.grids.empty()) return take_run(loaded.tokens);
  for (TokenGrid& grid : loaded.grids) {
    while (tokens.size() < given.size() && given[tokens.size()] != *type->token_id)
      tokens.push_back(given[tokens.size()]);
    grid.first = std::ssize(tokens);
    if (!take_run(grid.size())) return false;
  }
  return true;
}

void Expansion::File::spell_tokens(const Tokenizer* tokenizer) {
  if (loaded.grids.empty()) tokens.resize(loaded.tokens);
  for (std::size_t i = 0; i < loaded.grids.size(); ++i) {
    const bool has_caption = !loaded.captions.empty();
    if (has_caption) {
      std::ranges::copy(tokenizer->encode(loaded.captions[i]), std::back_inserter(tokens));
      tokens.push_back(type->spelling.brackets->first);
    }
    loaded.grids[i].first = std::ssize(tokens);
    tokens.resize(tokens.size() + loaded.grids[i].size());
    if (has_caption) tokens.push_back(type->spelling.brackets->second);
  }
}

void Expansion::mark_ids_of(const SideInputType& type, std::vector<TokenId>& tokens, std::vector<TokenId>& labels) {
  std::vector<File*> own;
  std::int64_t features = 0;
  for (File& file : files_) {
    if (file.type == &type) features += own.emplace_back(&file)->loaded.tokens;
  }
  const TokenId marker = modality_named(type.modality)->marker();
  if (own.empty() || !type.token_id || std::ranges::count(tokens, marker) > 0) return;
  const bool is_expanded = std::ranges::count(tokens, *type.token_id) == features;
  auto next = own.begin();
  std::size_t kept = 0;
  for (std::size_t at = 0; at < tokens.size(); ++kept) {
    const bool is_placeholder = tokens[at] == *type.token_id;
    File* const file = is_placeholder && is_expanded ? *next++ : nullptr;
    if (file != nullptr && !file->take_tokens(std::span(tokens).subspan(at))) {
      fault_ = fmt::format("the runs of id {} are not as long as its {}s need", *type.token_id, type.modality);
      return;
    }
    tokens[kept] = is_placeholder ? marker : tokens[at];
    labels[kept] = labels[at];
    at += file != nullptr ? file->tokens.size() : 1;
  }
  tokens.resize(kept);
  labels.resize(kept);
}

void Expansion::mark_placeholder_ids(std::vector<TokenId>& tokens, std::vector<TokenId>& labels) {
  for (const auto& reader : readers_) {
    if (fault_.empty()) mark_ids_of(reader->type(), tokens, labels);
  }
}

std::string Expansion::expand_markers(std::vector<TokenId>& tokens, std::vector<TokenId>& labels,
                                      const Tokenizer* tokenizer) {
  if (fault_.empty()) fault_ = find_marker_mismatch(inputs_, tokens);
  if (!fault_.empty()) return fault_;
  for (File& file : files_) {
    if (!file.tokens.empty()) continue;
    if (!file.loaded.captions.empty() && tokenizer == nullptr) {
      return fmt::format(
          "its {} has text between its frames, so the ids must be those that the model's processor gives",
          file.type->modality);
    }
    file.spell_tokens(tokenizer);
  }

  const std::vector<std::size_t> order = order_of_markers(inputs_, tokens);
  std::vector<SideInput> listed = std::exchange(inputs_, {});
  const std::vector<TokenId> marked = std::exchange(tokens, {});
  const std::vector<TokenId> marked_labels = std::exchange(labels, {});
  for (std::size_t i = 0; i < marked.size(); ++i) {
    if (!is_marker(marked[i])) {
      tokens.push_back(marked[i]);
      labels.push_back(marked_labels[i]);
      continue;
    }
    const File& file = files_[order[inputs_.size()]];
    SideInput& input = inputs_.emplace_back(std::move(listed[order[inputs_.size()]]));
    const auto& brackets = file.type->spelling.brackets;
    const bool lacks_brackets = brackets && (i == 0 || marked[i - 1] != brackets->first);
    if (lacks_brackets) tokens.push_back(brackets->first);
    input.tokens = {std::ssize(tokens), std::ssize(tokens) + std::ssize(file.tokens)};
    input.grids = file.loaded.grids;
    tokens.insert(tokens.end(), file.tokens.begin(), file.tokens.end());
    if (lacks_brackets) tokens.push_back(brackets->second);
    labels.resize(tokens.size(), no_target);
  }
  return "";
}

}  // namespace keel
