#include "data/window_cutter.h"

#include <algorithm>

namespace keel {

void WindowCutter::add(const Document& document) {
  if (document.first_piece) position_ = -1;
  Place place = document.place;
  auto next_line = document.line_starts.begin();
  for (std::size_t i = 0; i < document.tokens.size(); ++i, ++position_) {
    if (position_ >= 0) add_input(document.labels[i]);
    for (; next_line != document.line_starts.end() && *next_line <= i; ++next_line) ++place.line;
    token_ = document.tokens[i];
    place_ = place;
  }
}

void WindowCutter::add_input(TokenId target) {
  const auto offset = static_cast<std::int32_t>(open_.tokens.size());
  if (offset == 0) open_.history = static_cast<std::int32_t>(std::min(position_, length_));
  if (offset > 0 && position_ == 0) open_.document_starts.push_back(offset);
  if (offset == 0 || position_ == 0 || marks_.back().place.line != place_.line) marks_.push_back({offset, place_});
  open_.tokens.push_back(token_);
  open_.targets.push_back(target);
  if (offset + 1 == length_) emit();
}

void WindowCutter::emit() {
  writer_.add(open_, marks_);
  open_ = {.document_starts = {0}};
  marks_.clear();
}

void WindowCutter::finish() {
  if (open_.tokens.empty() && writer_.samples() > 0) {
    // The count of windows decides where streams start, so even an empty last one counts. A sample needs a token.
    position_ = 0;
    add_input(no_target);
  }
  if (!open_.tokens.empty()) emit();
}

}  // namespace keel
