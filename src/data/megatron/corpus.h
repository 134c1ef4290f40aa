#pragma once

#include "data/audit/audit.h"
#include "data/compose/cached_index.h"
#include "data/dataset.h"
#include "data/dataset_options.h"
#include "data/megatron/token_files.h"

namespace keel::megatron {

/// Token files that have been read through once. The cache remembers what that showed, so later processes open them
/// at a cost that does not grow with their size.
class Corpus {
 public:
  /// It checks the whole index and, with `reads_ids`, every id. It leaves its findings in `audit`.
  Corpus(const std::string& prefix, bool reads_ids, const DatasetOptions& options, Reporter& reporter,
         SourceAudit& audit);

  const TokenFiles& files() const { return files_; }
  std::int64_t tokens(Range sequences) const { return tokens_before(sequences.end) - tokens_before(sequences.begin); }
  /// Of the sequences' lengths and ids, or without `reads_ids` a sample of the ids.
  std::string digest() const;

 private:
  std::int64_t tokens_before(std::int64_t sequence) const;

  TokenFiles files_;
  CachedIndex survey_;
};

}  // namespace keel::megatron
