#include "data/datasets/slices.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "config/scalars.h"

namespace keel {
namespace {

std::optional<SplitSlice> parse_slice(const std::string& term) {
  const std::size_t open = term.find('[');
  SplitSlice slice{.split = term.substr(0, open)};
  if (slice.split.empty() || slice.split.find_first_of("]():") != std::string::npos) return std::nullopt;
  if (open == std::string::npos) return slice;
  std::vector<std::string> bounds = split(term.substr(open + 1, term.size() - open - 2), ':');
  if (!term.ends_with(']') || bounds.size() != 2) return std::nullopt;
  slice.in_percent = bounds[0].ends_with('%') || bounds[1].ends_with('%');
  for (std::size_t i = 0; i < 2; ++i) {
    if (bounds[i].empty()) continue;
    if (bounds[i].ends_with('%')) bounds[i].pop_back();
    const std::optional<std::int64_t> number = parse_integer(bounds[i]);
    if (!number || (slice.in_percent && (*number < -100 || *number > 100))) return std::nullopt;
    (i == 0 ? slice.from : slice.to) = number;
  }
  return slice;
}

}  // namespace

std::vector<SplitSlice> parse_slices(const std::string& text) {
  std::string bare = text;
  std::erase(bare, ' ');
  std::vector<SplitSlice> slices;
  for (const std::string& term : split(bare, '+')) {
    if (const std::optional<SplitSlice> slice = parse_slice(term)) slices.push_back(*slice);
  }
  if (std::ssize(slices) != std::ranges::count(bare, '+') + 1) {
    throw bad_input(
        "keel cannot read the split `{}`. Write a name, a slice such as train[:1000] or train[90%:] with whole "
        "percents up to 100, or several of these joined by +.",
        printable(text));
  }
  return slices;
}

std::vector<RecordRange> ranges_of(const SplitSlice& slice, std::size_t files,
                                   const std::function<std::int64_t(std::size_t)>& records_in) {
  const bool needs_total = slice.in_percent || slice.from.value_or(0) < 0 || slice.to.value_or(0) <= 0;
  std::vector<std::int64_t> counts;
  std::int64_t total = 0;
  while (counts.size() < files && (needs_total || total < slice.to.value_or(0)))
    total += counts.emplace_back(records_in(counts.size()));
  const auto position = [&](std::int64_t bound) {
    // Halves go to the even number, as with Python's round().
    if (slice.in_percent) bound = std::llrint(static_cast<double>(bound * total) / 100);
    return std::clamp<std::int64_t>(bound < 0 ? total + bound : bound, 0, total);
  };
  const std::int64_t from = slice.from ? position(*slice.from) : 0;
  const std::int64_t to = slice.to ? position(*slice.to) : total;
  std::vector<RecordRange> ranges;
  std::int64_t before = 0;
  for (const std::int64_t count : counts) {
    ranges.push_back({std::max<std::int64_t>(from - before, 0), std::min(to - before, count)});
    before += count;
  }
  return ranges;
}

}  // namespace keel
