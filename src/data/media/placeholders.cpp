#include "data/media/placeholders.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <utility>

#include "base/text.h"
#include "data/dataset.h"

namespace keel {
namespace {

constexpr std::array all_kinds{MediumKind::video, MediumKind::image};

}  // namespace

std::string placeholder_of(MediumKind kind) { return std::string("<") + name_of(kind) + ">"; }

bool has_placeholder(std::string_view text) {
  return std::ranges::any_of(
      all_kinds, [text](MediumKind kind) { return text.find(placeholder_of(kind)) != std::string_view::npos; });
}

std::optional<TokenId> special_id(const Tokenizer& tokenizer, const std::string& text) {
  const std::vector<TokenId> ids = tokenizer.encode(text);
  return ids.size() == 1 && tokenizer.decode(ids, /*skip_special=*/false) == text ? std::optional(ids[0])
                                                                                  : std::nullopt;
}

MarkingTokenizer::MarkingTokenizer(const Tokenizer& inner) : inner_(inner) {
  for (const MediumKind kind : all_kinds) {
    const std::optional<TokenId> id = special_id(inner, placeholder_of(kind));
    if (id) special_[*id] = kind;
    if (!id) cutting_.push_back(kind);
  }
}

Encoding MarkingTokenizer::encode_with_offsets(std::string_view text) const {
  Encoding whole;
  for (std::size_t at = 0; at < text.size();) {
    std::size_t cut = text.size();
    std::optional<MediumKind> next;
    for (const MediumKind kind : cutting_) {
      if (const std::size_t found = text.find(placeholder_of(kind), at); found < cut)
        std::tie(cut, next) = std::pair(found, kind);
    }
    const Encoding piece = cut > at ? inner_.encode_with_offsets(text.substr(at, cut - at)) : Encoding();
    for (std::size_t i = 0; i < piece.ids.size(); ++i) {
      whole.ids.push_back(special_.contains(piece.ids[i]) ? marker_of(special_.at(piece.ids[i])) : piece.ids[i]);
      whole.ends.push_back(at + piece.ends[i]);
    }
    if (!next) break;
    whole.ids.push_back(marker_of(*next));
    whole.ends.push_back(at = cut + placeholder_of(*next).size());
  }
  return whole;
}

std::vector<Medium> media_marked_in(const std::vector<TokenId>& tokens, std::vector<Medium> media) {
  std::map<MediumKind, std::int64_t> left;
  for (const MediumKind kind : all_kinds) left[kind] = std::ranges::count(tokens, marker_of(kind));
  std::erase_if(media, [&](const Medium& medium) { return left[medium.kind]-- <= 0; });
  return media;
}

std::string place_media(std::vector<Medium>& media, const MediaFormats& formats, std::vector<TokenId>& tokens,
                        std::vector<TokenId>& labels) {
  std::map<TokenId, std::deque<Medium>> waiting;
  for (const Medium& medium : media) waiting[marker_of(medium.kind)].push_back(medium);
  for (const MediumKind kind : all_kinds) {
    const std::int64_t markers = std::ranges::count(tokens, marker_of(kind));
    const std::int64_t files = std::ssize(waiting[marker_of(kind)]);
    if (markers == files) continue;
    return fmt::format("it has {}, but {}", counted(files, name_of(kind)),
                       counted(markers, placeholder_of(kind) + " placeholder"));
  }
  media.clear();
  const std::vector<TokenId> marked = std::exchange(tokens, {});
  const std::vector<TokenId> marked_labels = std::exchange(labels, {});
  for (std::size_t i = 0; i < marked.size(); ++i) {
    if (!is_marker(marked[i])) {
      tokens.push_back(marked[i]);
      labels.push_back(marked_labels[i]);
      continue;
    }
    Medium& medium = media.emplace_back(std::move(waiting[marked[i]].front()));
    waiting[marked[i]].pop_front();
    medium.tokens = {std::ssize(tokens), std::ssize(tokens) + formats.at(medium.kind).tokens};
    tokens.resize(medium.tokens.end, 0);
    labels.resize(medium.tokens.end, no_target);
  }
  return "";
}

std::string with_placeholders(const std::string& prompt, std::string_view rest, const std::vector<Medium>& media) {
  std::string front;
  for (const MediumKind kind : all_kinds) {
    const std::string placeholder = placeholder_of(kind);
    if (prompt.find(placeholder) != std::string::npos || rest.find(placeholder) != std::string_view::npos) continue;
    for (const Medium& medium : media) front += medium.kind == kind ? placeholder + "\n" : "";
  }
  return front + prompt;
}

}  // namespace keel
