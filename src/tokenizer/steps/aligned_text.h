#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/unicode.h"

// Text that remembers, through any rewriting, where in the user's text each byte came from.
namespace keel::tokenizer {

struct Origin {
  std::uint64_t end : 63;      ///< The offset just past the original character.
  std::uint64_t is_first : 1;  ///< Whether that character opens the text.
};

/// Whole characters of the user's text or of a TextBuffer. It owns nothing.
class TextView {
 public:
  /// The user's text, which needs no table of origins.
  explicit TextView(std::string_view original) : text_(original) {}
  TextView(std::string_view text, const Origin* origins) : text_(text), origins_(origins) {}

  std::string_view text() const { return text_; }
  std::size_t size() const { return text_.size(); }

  Origin origin(std::size_t position) const {
    if (origins_ != nullptr) return origins_[position];
    const bool is_first = offset_ == 0 && position < character_end(text_, 0);
    return {offset_ + character_end(text_, position), is_first};
  }

  TextView slice(std::size_t begin, std::size_t end) const {
    TextView part(text_.substr(begin, end - begin), origins_ == nullptr ? nullptr : origins_ + begin);
    part.offset_ = offset_ + begin;
    return part;
  }

 private:
  std::string_view text_;
  const Origin* origins_ = nullptr;
  std::size_t offset_ = 0;
};

class TextBuffer {
 public:
  TextView view() const { return {text_, origins_.data()}; }

  void append(std::string_view text, Origin origin) {
    text_ += text;
    for (std::size_t i = 0; i < text.size(); ++i) origins_.push_back(origin);
  }

  void append(const TextView& source) {
    text_ += source.text();
    for (std::size_t i = 0; i < source.size(); ++i) origins_.push_back(source.origin(i));
  }

 private:
  std::string text_;
  std::vector<Origin> origins_;
};

}  // namespace keel::tokenizer
