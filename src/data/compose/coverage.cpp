#include "data/compose/coverage.h"

#include <cmath>

#include "base/text.h"

namespace keel {

void report_coverage(const Shares& shares, std::int64_t taken, std::int64_t seq_length, std::string_view purpose,
                     Reporter& reporter) {
  if (is_concatenation(shares)) {
    if (const std::int64_t total = count_samples(shares, seq_length); taken < total) {
      reporter.note(fmt::format("{} takes {} of its {}", purpose, with_commas(taken), counted(total, "sample")));
    }
    return;
  }
  const auto weight_of = [&](const SourceShare& share) { return share.weight.value_or(share.samples(seq_length)); };
  double weights = 0;
  for (const SourceShare& share : shares) weights += weight_of(share);
  for (const SourceShare& share : shares) {
    const std::int64_t own = share.samples(seq_length);
    // A blend stays within a sample or so of its weights.
    const std::int64_t drawn = std::llround(static_cast<double>(taken) * weight_of(share) / weights);
    if (drawn < own) {
      reporter.note(fmt::format("{}: {} takes {}{} of its {}", share.path, purpose, shares.size() > 1 ? "about " : "",
                                with_commas(drawn), counted(own, "sample")));
    } else if (share.corpus && drawn == own) {
      const std::int64_t tail = share.tokens() - 1 - own * seq_length;
      if (tail > 0) {
        reporter.note(fmt::format("{}: {} leaves out {} after the last full sample", share.path, purpose,
                                  counted(tail, "token")));
      }
    }
  }
}

}  // namespace keel
