#pragma once

#include <optional>
#include <vector>

#include "data/cache/token_cache.h"
#include "data/document.h"

namespace keel {

/// Whether records become the windows of one text, as opposed to samples that stand alone.
inline bool cuts_windows(const DatasetOptions& options) {
  return options.in_streams && options.pack.value_or(true) && !options.pack_whole;
}

/// Joins documents into one text and cuts it into floor(tokens / length) + 1 windows, of which the last may be short.
/// A document's last token is only a target, and a window's last target lies in the next window.
class WindowCutter {
 public:
  WindowCutter(std::int64_t length, TokenCacheWriter& writer) : length_(length), writer_(writer) {}

  void add(const Document& document);
  void finish();

 private:
  void add_input(TokenId target);
  void emit();

  std::int64_t length_;
  TokenCacheWriter& writer_;
  Sample open_{.document_starts = {0}};
  std::vector<CacheMark> marks_;
  // The latest token, which waits for its target.
  TokenId token_ = 0;
  Place place_;
  std::int64_t position_ = -1;  // in its document
};

}  // namespace keel
