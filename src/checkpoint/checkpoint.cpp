#include "checkpoint/checkpoint.h"

#include <sstream>

#include "base/text.h"
#include "checkpoint/safetensors.h"

namespace keel {
namespace {

/// Empty unless the entry is a box within `shape`.
Box box_of(const SafetensorsEntry& entry, const Shape& shape) {
  if (entry.shape.size() != shape.size()) return {};
  std::istringstream corner(entry.name.substr(entry.name.rfind('@') + 1));
  Box box;
  for (const std::int64_t size : entry.shape) {
    std::int64_t begin = 0;
    if (!(corner >> begin) || begin < 0 || begin > shape[box.size()] - size) return {};
    corner.ignore();
    box.push_back({begin, begin + size});
  }
  return box;
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& folder) : folder_(folder), manifest_(read_manifest(folder)) {
  for (const std::string& slot : manifest_.slots) slots_.try_emplace(slot);
  if (!slots_.contains(StatePiece::weights_slot)) throw DamagedCheckpoint(folder, "its manifest lists no weights");
  for (std::int64_t rank = 0; rank < std::ssize(manifest_.shards); ++rank) add_shard(shard_name(rank));
  for (const auto& [slot, tensors] : slots_) {
    for (const auto& [name, shape] : shapes()) {
      if (tensors.elements(name) != volume(whole_box(shape)))
        throw DamagedCheckpoint(folder, fmt::format("its shards do not add up to `{}`", printable(slot + "/" + name)));
    }
  }
}

void Checkpoint::add_shard(const std::string& name) {
  const auto file = std::make_shared<const fs::path>(folder_ / name);
  std::vector<SafetensorsEntry> entries;
  try {
    entries = read_safetensors_header(*file);
  } catch (const Error&) {
    throw DamagedCheckpoint(folder_, name + (fs::exists(*file) ? " is truncated or unreadable" : " is missing"));
  }
  for (const SafetensorsEntry& entry : entries) {
    const std::string tensor = entry.name.substr(0, entry.name.rfind('@'));
    const auto slot = slots_.find(tensor.substr(0, tensor.find('/')));
    const auto shape = shapes().find(tensor.substr(tensor.find('/') + 1));
    const auto dtype = dtype_from_safetensors(entry.dtype);
    const Box box = shape == shapes().end() ? Box() : box_of(entry, shape->second);
    if (!dtype || slot == slots_.end() || box.empty())
      throw DamagedCheckpoint(folder_,
                              fmt::format("`{}` in {} does not match the manifest", printable(entry.name), name));
    slot->second.add(shape->first, {file, entry.offset, *dtype, box});
  }
}

ModelFiles Checkpoint::model_files() const {
  ModelFiles files;
  for (const auto& [name, digest] : manifest_.model_files) files[name] = read_file(folder_ / model_files_name / name);
  return files;
}

void Checkpoint::load_into(ModelState& state) const {
  for (const StatePiece& piece : state.held_pieces()) {
    const std::string& name = piece.spec->name;
    if (!slots_.contains(piece.slot) || !shapes().contains(name) || shapes().at(name) != piece.spec->shape) {
      throw bad_input(
          "the checkpoint {} is of another model: it lacks `{}/{}` in this model's shape. Check model.path and "
          "output.dir.",
          folder_.string(), piece.slot, name);
    }
    piece.for_each_chunk([&](const Box& box, const Tensor& chunk) { slots_.at(piece.slot).read(name, box, chunk); });
  }
}

bool is_checkpoint_folder(const fs::path& folder) {
  return fs::exists(folder / manifest_name) || fs::exists(folder / shard_name(0));
}

std::string shard_entry_name(const StatePiece& piece) {
  std::vector<std::string> corner;
  for (const Range& range : piece.box) corner.push_back(std::to_string(range.begin));
  return fmt::format("{}/{}@{}", piece.slot, piece.spec->name, join(corner, ","));
}

}  // namespace keel
