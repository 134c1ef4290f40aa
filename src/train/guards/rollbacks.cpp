#include "train/guards/rollbacks.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace keel {
namespace {

std::string rollback_key(std::int64_t index, const char* side) { return fmt::format("rollback.{}.{}", index, side); }

}  // namespace

Rollbacks::Rollbacks(const SavedNumbers& saved) {
  while (saved.contains(rollback_key(count(), "begin"))) {
    ranges_.push_back({std::llround(saved_number(saved, rollback_key(count(), "begin"))),
                       std::llround(saved_number(saved, rollback_key(count(), "end")))});
  }
}

void Rollbacks::store(SavedNumbers& saved) const {
  for (std::int64_t index = 0; index < count(); ++index) {
    saved[rollback_key(index, "begin")] = static_cast<double>(ranges_[index].begin);
    saved[rollback_key(index, "end")] = static_cast<double>(ranges_[index].end);
  }
}

bool Rollbacks::leaves_out(std::int64_t step) const {
  return std::ranges::any_of(ranges_, [step](Range range) { return range.begin <= step && step < range.end; });
}

Range Rollbacks::add(Range suspects, std::int64_t checkpoint_step, std::int64_t patience) {
  const bool is_relapse = !ranges_.empty() && suspects.begin < ranges_.back().end + patience;
  ranges_.push_back({std::max(checkpoint_step + 1, is_relapse ? 0 : suspects.begin), suspects.end});
  return ranges_.back();
}

}  // namespace keel
