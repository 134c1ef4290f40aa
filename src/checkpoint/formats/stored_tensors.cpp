#include "checkpoint/formats/stored_tensors.h"

#include <ATen/ops/empty.h>

#include <numeric>

#include "device/storage.h"

namespace keel {
namespace {

/// The view of `part` in a tensor that holds `whole`.
at::Tensor view_of(at::Tensor tensor, const Box& whole, const Box& part) {
  for (std::int64_t dim = 0; dim < std::ssize(part); ++dim)
    tensor = tensor.narrow(dim, part[dim].begin - whole[dim].begin, part[dim].size());
  return tensor;
}

/// Runs of rows that take no more memory than a chunk of fp32.
std::vector<Range> rows_to_read(const Box& box, std::int64_t element_bytes) {
  const auto parts = divide_up(element_bytes, sizeof(float));
  std::vector<Range> runs;
  for (const Range& rows : row_chunks(box)) {
    for (std::int64_t part = 0; part < std::min(parts, rows.size()); ++part)
      runs.push_back(share_of(rows, part, parts));
  }
  return runs;
}

/// Halves `part` until the stretch of the file that holds it is short, and is mostly its own.
void read_strided(const StoredBox& stored, const File& source, const Box& part, const Box& wanted,
                  const at::Tensor& into) {
  constexpr std::int64_t page_elements = 1024;
  std::int64_t first = 0;
  Shape reaches;
  for (std::size_t dim = 0; dim < part.size(); ++dim) {
    first += (part[dim].begin - stored.box[dim].begin) * stored.strides[dim];
    reaches.push_back((part[dim].size() - 1) * stored.strides[dim]);
  }
  const std::int64_t elements = std::accumulate(reaches.begin(), reaches.end(), std::int64_t{1});
  if (elements > std::clamp(2 * volume(part), page_elements, chunk_elements / 2)) {
    const auto dim = std::ranges::max_element(reaches) - reaches.begin();
    for (const int index : {0, 1}) {
      Box half = part;
      half[dim] = share_of(part[dim], index, 2);
      read_strided(stored, source, half, wanted, into);
    }
    return;
  }
  const at::Tensor values = at::empty({elements}, stored.dtype);
  const std::span<char> bytes = host_bytes(values);
  source.read_at(stored.offset + first * values.element_size(), bytes.data(), std::ssize(bytes));
  view_of(into, wanted, part).copy_(values.as_strided(shape_of(part), stored.strides));
}

}  // namespace

void StoredBox::read_overlap(const Box& wanted, const at::Tensor& into) const {
  if (volume(overlap(box, wanted)) > 0) read_overlap(File::open(*file), wanted, into);
}

void StoredBox::read_overlap(const File& source, const Box& wanted, const at::Tensor& into) const {
  const Box common = overlap(box, wanted);
  if (volume(common) == 0) return;
  if (decode) {
    // Decoding takes several times the memory of its result.
    for (const Range& rows : rows_to_read(common, /*element_bytes=*/32)) {
      const Box part = rows_of(common, rows);
      view_of(into, wanted, part).copy_(decode(part));
    }
    return;
  }
  if (!strides.empty()) return read_strided(*this, source, common, wanted, into);
  // Whole rows are read, since many short reads cost more than the bytes they save.
  Box full_rows = box;
  full_rows[0] = common[0];
  const auto element_bytes = static_cast<std::int64_t>(c10::elementSize(dtype));
  const std::int64_t row_bytes = volume(box) / box[0].size() * element_bytes;
  for (const Range& rows : rows_to_read(full_rows, element_bytes)) {
    const Box chunk = rows_of(full_rows, rows);
    const at::Tensor values = at::empty(shape_of(chunk), dtype);
    const std::span<char> bytes = host_bytes(values);
    source.read_at(offset + (chunk[0].begin - box[0].begin) * row_bytes, bytes.data(), std::ssize(bytes));
    const Box copied = overlap(chunk, wanted);
    view_of(into, wanted, copied).copy_(view_of(values, chunk, copied));
  }
}

}  // namespace keel
