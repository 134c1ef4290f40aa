#include "engine/parameters/partition.h"

#include <optional>

namespace keel {
namespace {

/// `elements` are counted within `box`, which is one line thick in every dimension before `dim`.
void add_boxes(const Box& box, std::size_t dim, Range elements, std::vector<Box>& boxes) {
  if (elements.empty()) return;
  const std::int64_t line = volume(box) / box[dim].size();
  const auto lines = [&](Range range) {
    Box some = box;
    some[dim] = {box[dim].begin + range.begin, box[dim].begin + range.end};
    return some;
  };
  const auto add_partial = [&](Range range) {
    const std::int64_t index = range.begin / line;
    add_boxes(lines({index, index + 1}), dim + 1, {range.begin - index * line, range.end - index * line}, boxes);
  };
  const Range whole{divide_up(elements.begin, line), elements.end / line};
  if (whole.begin > whole.end) return add_partial(elements);
  add_partial({elements.begin, whole.begin * line});
  if (!whole.empty()) boxes.push_back(lines(whole));
  add_partial({whole.end * line, elements.end});
}

/// The first element from `from` on that lies in `wanted`, among the `count` that the dimensions from `dim` on span.
std::optional<std::int64_t> next_wanted(const Box& box, const Box& wanted, std::int64_t from, std::int64_t count,
                                        std::size_t dim = 0) {
  if (dim == box.size()) return 0;
  const std::int64_t line = count / box[dim].size();
  const std::int64_t end = wanted[dim].end - box[dim].begin;
  for (std::int64_t index = std::max(wanted[dim].begin - box[dim].begin, from / line); index < end; ++index) {
    const auto within = next_wanted(box, wanted, std::max<std::int64_t>(from - index * line, 0), line, dim + 1);
    if (within) return index * line + *within;
  }
  return std::nullopt;
}

}  // namespace

std::int64_t part_size_for(const Box& box, std::int64_t shards) {
  const std::int64_t elements = volume(box);
  if (elements == 0) return 0;
  const std::int64_t in_whole_rows = divide_up(box[0].size(), shards) * (elements / box[0].size());
  return std::min(in_whole_rows, round_up(divide_up(elements, shards), cut_elements));
}

std::vector<Box> boxes_of(const Box& box, Range elements) {
  std::vector<Box> boxes;
  add_boxes(box, 0, elements, boxes);
  return boxes;
}

Range Partition::part(std::int64_t shard) const {
  const std::int64_t elements = before + volume(box) + after;
  return {std::min(elements, shard * part_size), std::min(elements, (shard + 1) * part_size)};
}

Range Partition::divided(std::int64_t shard) const {
  const Range whole = part(shard);
  return {whole.begin + whole.size() % (copies * cut_elements), whole.end};
}

Range Partition::share(std::int64_t shard, std::int64_t copy) const {
  const Range equal = share_of(divided(shard), copy, copies);
  return {copy == 0 ? part(shard).begin : equal.begin, equal.end};
}

std::vector<std::int64_t> Partition::ranks_with(const Box& wanted) const {
  const Box common = overlap(box, wanted);
  std::vector<std::int64_t> ranks;
  if (volume(common) == 0) return ranks;
  for (auto element = next_wanted(box, common, 0, volume(box)); element;) {
    const std::int64_t place = before + *element;
    const std::int64_t shard = place / part_size;
    const Range rest = divided(shard);
    const std::int64_t copy = place < rest.begin ? 0 : (place - rest.begin) / (rest.size() / copies);
    ranks.push_back(first_rank + rank_stride * (shard + shards * copy));
    element = next_wanted(box, common, share(shard, copy).end - before, volume(box));
  }
  return ranks;
}

bool Partition::rank_has_any(std::int64_t rank, const Box& wanted) const {
  const std::int64_t place = (rank - first_rank) / rank_stride;
  if (rank < first_rank || (rank - first_rank) % rank_stride != 0 || place >= shards * copies) return false;
  const Box common = overlap(box, wanted);
  if (volume(common) == 0) return false;
  const Range own = share(place % shards, place / shards);
  const auto element = next_wanted(box, common, std::max<std::int64_t>(own.begin - before, 0), volume(box));
  return element && before + *element < own.end;
}

}  // namespace keel
