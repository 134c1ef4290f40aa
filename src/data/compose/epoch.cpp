#include "data/compose/epoch.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace keel {

void keep_first_samples(Shares& shares, const RunFile& run) {
  const std::optional<std::int64_t> most = run.config.data.max_samples;
  if (!most) return;
  if (!is_concatenation(shares)) {
    throw bad_input("{} applies only to records without weights. Remove it, and set train.steps.",
                    run.cite("data.max_samples"));
  }
  std::int64_t left = *most;
  for (SourceShare& share : shares) {
    const std::int64_t kept = std::min(left, share.records->size());
    share.records = slice(share.records, {0, kept});
    left -= kept;
  }
  std::erase_if(shares, [](const SourceShare& share) { return share.records->size() == 0; });
}

std::int64_t epoch_samples(const Shares& shares, EpochEnd end, std::int64_t seq_length) {
  if (end == EpochEnd::together || !shares.front().weight) return count_samples(shares, seq_length);
  double whole = 0;
  for (const SourceShare& share : shares) whole += share.weight.value_or(1);
  // The mixture's length when each source runs out.
  std::vector<std::int64_t> lengths;
  for (const SourceShare& share : shares)
    lengths.push_back(std::llround(static_cast<double>(share.samples(seq_length)) * whole / share.weight.value_or(1)));
  return end == EpochEnd::first_exhausted ? std::ranges::min(lengths) : std::ranges::max(lengths);
}

}  // namespace keel
