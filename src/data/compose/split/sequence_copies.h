#pragma once

#include "data/audit/audit.h"
#include "data/compose/cached_index.h"
#include "data/compose/shares.h"

namespace keel {

/// A source of Megatron data, cut for training, validation and the test.
struct SplitCorpus {
  const Audit* audit;
  std::array<SourceShare*, 3> shares;
};

/// Takes from each held-out share the sequences that an earlier share of any source has too. Training stays as
/// Megatron-LM has it. Returns the cached list of them.
std::shared_ptr<const CachedIndex> skip_seen_sequences(const std::vector<SplitCorpus>& sources,
                                                       const fs::path& cache_folder);

}  // namespace keel
