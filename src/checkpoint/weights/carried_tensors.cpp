#include "checkpoint/weights/carried_tensors.h"

#include <ATen/ops/empty.h>

namespace keel {
namespace {

at::ScalarType carried_dtype(const StoredBox& stored) { return stored.decode ? at::kBFloat16 : stored.dtype; }

std::map<std::string, StoredBox> carried_in(const Checkpoint& checkpoint) {
  const auto file = std::make_shared<const fs::path>(checkpoint.folder() / model_files_name / carried_file_name);
  std::map<std::string, StoredBox> tensors;
  if (std::ranges::count(checkpoint.model_files(), *file) == 0) return tensors;
  for (const SafetensorsEntry& entry : read_safetensors_header(*file))
    tensors[entry.name] = {file, entry.offset, dtype_from_safetensors(entry.dtype).value(), whole_box(entry.shape)};
  return tensors;
}

}  // namespace

CarriedTensors::CarriedTensors(std::map<std::string, StoredBox> tensors) : tensors_(std::move(tensors)) {
  for (const auto& [name, stored] : tensors_) {
    if (!files_.contains(*stored.file)) files_[*stored.file] = std::make_shared<const File>(File::open(*stored.file));
  }
}

CarriedTensors::CarriedTensors(const Checkpoint& checkpoint) : CarriedTensors(carried_in(checkpoint)) {}

std::vector<SafetensorsEntry> CarriedTensors::entries() const {
  std::vector<SafetensorsEntry> all;
  all.reserve(tensors_.size());
  for (const auto& [name, stored] : tensors_)
    all.push_back({name, safetensors_name(carried_dtype(stored)), shape_of(stored.box)});
  return all;
}

std::int64_t CarriedTensors::bytes() const {
  std::int64_t total = 0;
  for (const auto& [name, stored] : tensors_)
    total += volume(stored.box) * static_cast<std::int64_t>(c10::elementSize(carried_dtype(stored)));
  return total;
}

void CarriedTensors::append(const std::string& name, SafetensorsWriter& writer) const {
  StoredBox stored = tensors_.at(name);
  // A scalar has no rows, and a row of a stack may be large.
  if (!stored.decode && stored.strides.empty()) stored.box = {{0, volume(stored.box)}};
  for (const Range& rows : row_chunks(stored.box)) {
    const Box box = rows_of(stored.box, rows);
    const Tensor values = at::empty(shape_of(box), carried_dtype(stored));
    stored.read_overlap(*files_.at(*stored.file), box, values);
    writer.append(values);
  }
}

std::optional<FileDigest> CarriedTensors::save(const fs::path& folder) const {
  if (tensors_.empty()) return std::nullopt;
  Hasher hasher;
  SafetensorsWriter writer(folder / carried_file_name, entries(), &hasher);
  for (const auto& [name, stored] : tensors_) append(name, writer);
  const std::int64_t bytes = writer.finish();
  return FileDigest{bytes, hasher.digest()};
}

}  // namespace keel
