#include "checkpoint/stored_tensors.h"

#include <ATen/ops/empty.h>

#include "kernels/storage.h"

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

}  // namespace

void StoredBox::read_overlap(const Box& wanted, const at::Tensor& into) const {
  const Box common = overlap(box, wanted);
  if (volume(common) == 0) return;
  const File source = File::open(*file);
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

void StoredTensors::read(const std::string& name, const Box& box, const at::Tensor& into) const {
  for (const StoredBox& stored : boxes_.at(name)) stored.read_overlap(box, into);
}

}  // namespace keel
