#pragma once

#include <cstdint>
#include <vector>

#include "base/numbers.h"

namespace keel {

inline Box whole_box(const Shape& shape) {
  Box box;
  box.reserve(shape.size());
  for (const std::int64_t size : shape) box.push_back({0, size});
  return box;
}

inline Shape shape_of(const Box& box) {
  Shape shape;
  shape.reserve(box.size());
  for (const Range& range : box) shape.push_back(range.size());
  return shape;
}

inline std::int64_t volume(const Box& box) {
  std::int64_t elements = 1;
  for (const Range& range : box) elements *= range.size();
  return elements;
}

inline std::int64_t elements_in(const Shape& shape) {
  std::int64_t elements = 1;
  for (const std::int64_t size : shape) elements *= size;
  return elements;
}

inline Box overlap(Box a, const Box& b) {
  for (std::size_t dim = 0; dim < a.size(); ++dim) a[dim] = overlap(a[dim], b[dim]);
  return a;
}

/// The box's rows `rows`, counted from its first.
inline Box rows_of(Box box, Range rows) {
  box[0] = shifted(rows, box[0].begin);
  return box;
}

constexpr std::int64_t chunk_elements = 1 << 20;

/// The box's rows, counted from its first, in runs of about `chunk_elements`, for work in bounded memory.
inline std::vector<Range> row_chunks(const Box& box) {
  std::vector<Range> chunks;
  if (volume(box) == 0) return chunks;
  const std::int64_t rows = box[0].size();
  const std::int64_t step = divide_up(chunk_elements, volume(box) / rows);
  for (std::int64_t first = 0; first < rows; first += step) chunks.push_back({first, std::min(rows, first + step)});
  return chunks;
}

}  // namespace keel
