#pragma once

#include <cstdint>

#include "data/dataset.h"
#include "data/document.h"
#include "data/token_cache.h"

namespace keel {

/// Turns documents, given in file order, into samples: it applies `unusable`, truncates or packs, and shifts labels.
class SampleBuilder {
 public:
  SampleBuilder(fs::path file, const DatasetOptions& options, bool pack, TokenCacheWriter& writer);

  void add(const Document& document);
  /// Settles the packed tail. It throws if the file gave no sample.
  ReadingSummary finish();

 private:
  void add_packed(const Document& document);
  void add_unpacked(const Document& document);
  /// Whether the record is to be trained on. It counts or refuses one that is not.
  bool admit(Place place, bool has_tokens, bool has_target, bool truncated);
  /// Moves as many tokens from `from` on as fit into the open sample, and returns how many.
  std::size_t fill(const Document& document, std::size_t from);
  void emit();
  void clear();

  fs::path file_;
  const DatasetOptions& options_;
  TokenCacheWriter& writer_;
  ReadingSummary summary_;
  Sample open_;
  Place open_place_;
  bool overflowed_ = false;    ///< Whether the current document has lost tokens to truncation.
  bool empty_answer_ = false;  ///< Whether the current document is blank so far.
};

}  // namespace keel
