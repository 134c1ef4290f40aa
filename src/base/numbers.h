#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace keel {

constexpr std::int64_t divide_up(std::int64_t value, std::int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr std::int64_t round_up(std::int64_t value, std::int64_t step) { return divide_up(value, step) * step; }

/// The half-open interval [begin, end).
struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  constexpr std::int64_t size() const { return end - begin; }
  constexpr bool empty() const { return end <= begin; }
  constexpr bool operator==(const Range&) const = default;
};

using Shape = std::vector<std::int64_t>;

/// A rectangular part of a tensor: a range on each dimension. Every way of splitting a parameter gives boxes.
using Box = std::vector<Range>;

constexpr Range shifted(Range range, std::int64_t by) { return {range.begin + by, range.end + by}; }

constexpr Range overlap(Range a, Range b) {
  const std::int64_t begin = std::max(a.begin, b.begin);
  return {begin, std::max(begin, std::min(a.end, b.end))};
}

/// Share `index` of `count`. All shares have one size, except that the last ones may be short or empty.
constexpr Range share_of(Range whole, std::int64_t index, std::int64_t count) {
  const std::int64_t size = divide_up(whole.size(), count);
  return {std::min(whole.end, whole.begin + index * size), std::min(whole.end, whole.begin + (index + 1) * size)};
}

/// Part `index` of `parts` nearly equal ones, cut at multiples of `unit`.
constexpr Range even_part(std::int64_t size, std::int64_t unit, std::int64_t index, std::int64_t parts) {
  const std::int64_t units = divide_up(size, unit);
  return {index * units / parts * unit, std::min(size, (index + 1) * units / parts * unit)};
}

}  // namespace keel
