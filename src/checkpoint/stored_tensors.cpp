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

void read_overlap(const StoredBox& stored, const Box& wanted, const at::Tensor& into) {
  const Box common = overlap(stored.box, wanted);
  if (volume(common) == 0) return;
  const File file = File::open(*stored.file);
  // Whole rows are read, since many short reads cost more than the bytes they save.
  Box full_rows = stored.box;
  full_rows[0] = common[0];
  const auto row_bytes =
      volume(stored.box) / stored.box[0].size() * static_cast<std::int64_t>(c10::elementSize(stored.dtype));
  for (const Range& rows : row_chunks(full_rows)) {
    const Box chunk = rows_of(full_rows, rows);
    const at::Tensor values = at::empty(shape_of(chunk), stored.dtype);
    const std::span<char> bytes = host_bytes(values);
    file.read_at(stored.offset + (chunk[0].begin - stored.box[0].begin) * row_bytes, bytes.data(), std::ssize(bytes));
    const Box copied = overlap(chunk, wanted);
    view_of(into, wanted, copied).copy_(view_of(values, chunk, copied));
  }
}

}  // namespace

std::int64_t StoredTensors::elements(const std::string& name) const {
  if (!boxes_.contains(name)) return 0;
  std::int64_t count = 0;
  for (const StoredBox& stored : boxes_.at(name)) count += volume(stored.box);
  return count;
}

void StoredTensors::read(const std::string& name, const Box& box, const at::Tensor& into) const {
  for (const StoredBox& stored : boxes_.at(name)) read_overlap(stored, box, into);
}

}  // namespace keel
