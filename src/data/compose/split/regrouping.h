#pragma once

#include <array>

#include "data/compose/cached_index.h"
#include "data/compose/views.h"

// Keeps the copies of a record, and the documents of one record, on one side of a split.
// docs/guides/data.md has the rule.
namespace keel {

enum class Side : std::uint8_t { train, eval, test, none };
constexpr std::size_t side_count = 3;

struct SplitRule {
  std::string name;  ///< With all that it depends on.
  /// The side of every sample, if the sources had these numbers of them.
  std::function<std::vector<Side>(const std::vector<std::int64_t>&)> sides;
};

struct Regrouping {
  std::shared_ptr<const CachedIndex> table;
  /// [side][source]. Empty if the rule parts no copies, and so stands as it is.
  std::array<std::vector<SharedDataset>, side_count> shares;
  std::int64_t lost_tokens = 0;  ///< Of copies of packed records that lie on two sides themselves.
};

Regrouping regroup(const std::vector<SharedDataset>& sources, const SplitRule& rule, const fs::path& cache_folder);

}  // namespace keel
