#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "data/dataset.h"
#include "data/document.h"
#include "data/token_cache.h"

namespace keel {

/// Turns documents, given in file order, into samples: it applies `unusable`, truncates or packs, and shifts labels.
class SampleBuilder {
 public:
  /// `name` is the source's, and `files` are those that places point into.
  SampleBuilder(std::string name, std::span<const fs::path> files, const DatasetOptions& options, bool pack,
                TokenCacheWriter& writer);

  void add(const Document& document);
  /// Settles the packed tail. It throws if the source gave no sample.
  ReadingSummary finish();

 private:
  void add_packed(const Document& document);
  void add_unpacked(const Document& document);
  /// Sets the open sample aside, to be packed whole with others.
  void hold();
  void pack_held();
  /// Whether the record is to be trained on. It counts or refuses one that is not.
  bool admit(Place place, bool has_tokens, bool has_target, bool truncated);
  /// Moves as many tokens from `from` on as fit into the open sample, and returns how many.
  std::size_t fill(const Document& document, std::size_t from);
  void emit();
  void clear();

  struct Held {
    Sample sample;
    Place place;
    TokenId first_label = no_target;
  };

  std::string name_;
  std::span<const fs::path> files_;
  const DatasetOptions& options_;
  TokenCacheWriter& writer_;
  ReadingSummary summary_;
  Sample open_;
  Place open_place_;
  TokenId open_first_label_ = no_target;
  std::multimap<std::size_t, Held> held_;  ///< By length.
  std::size_t held_tokens_ = 0;
  bool overflowed_ = false;    ///< Whether the current document has lost tokens to truncation.
  bool empty_answer_ = false;  ///< Whether the current document is blank so far.
};

}  // namespace keel
