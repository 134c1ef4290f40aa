#include "checkpoint/checkpoint.h"

#include <sstream>

#include "base/text.h"
#include "checkpoint/safetensors.h"

namespace keel {
namespace {

using SlotAndName = std::pair<std::string, std::string>;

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
  if (std::ranges::count(manifest_.slots, StatePiece::weights_slot) == 0)
    throw DamagedCheckpoint(folder, "its manifest lists no weights");
  std::map<SlotAndName, std::int64_t> elements;
  for_each_box([&](const std::string& slot, const std::string& name, const StoredBox& stored) {
    elements[{slot, name}] += volume(stored.box);
  });
  const auto require_whole = [&](const std::string& slot, const std::map<std::string, Shape>& tensors) {
    for (const auto& [name, shape] : tensors) {
      if (shape_in(slot, name) == nullptr || elements[{slot, name}] == volume(whole_box(shape))) continue;
      throw DamagedCheckpoint(folder,
                              fmt::format("its shards do not add up to `{}/{}`", printable(slot), printable(name)));
    }
  };
  for (const std::string& slot : manifest_.slots) require_whole(slot, shapes());
  require_whole(StatePiece::extra_slot, manifest_.extras);
}

const Shape* Checkpoint::shape_in(const std::string& slot, const std::string& name) const {
  const bool is_extra = slot == StatePiece::extra_slot;
  const bool is_kept = std::ranges::count(manifest_.slots, slot) > 0 &&
                       (slot == StatePiece::weights_slot || !manifest_.frozen.contains(name));
  const std::map<std::string, Shape>& tensors = is_extra ? manifest_.extras : shapes();
  return (is_extra || is_kept) && tensors.contains(name) ? &tensors.at(name) : nullptr;
}

void Checkpoint::for_each_box(const BoxVisitor& visit) const {
  for (std::int64_t rank = 0; rank < std::ssize(manifest_.shards); ++rank) visit_shard(shard_name(rank), visit);
}

void Checkpoint::visit_shard(const std::string& shard, const BoxVisitor& visit) const {
  const auto file = std::make_shared<const fs::path>(folder_ / shard);
  std::vector<SafetensorsEntry> entries;
  try {
    entries = read_safetensors_header(*file);
  } catch (const Error&) {
    throw DamagedCheckpoint(folder_, shard + (fs::exists(*file) ? " is truncated or unreadable" : " is missing"));
  }
  for (const SafetensorsEntry& entry : entries) {
    const std::string tensor = entry.name.substr(0, entry.name.rfind('@'));
    const std::string slot = tensor.substr(0, tensor.find('/'));
    const std::string name = tensor.substr(tensor.find('/') + 1);
    const Shape* shape = shape_in(slot, name);
    const auto dtype = dtype_from_safetensors(entry.dtype);
    const Box box = shape == nullptr ? Box() : box_of(entry, *shape);
    if (!dtype || box.empty()) {
      throw DamagedCheckpoint(folder_,
                              fmt::format("`{}` in {} does not match the manifest", printable(entry.name), shard));
    }
    visit(slot, name, {file, entry.offset, *dtype, box});
  }
}

std::vector<fs::path> Checkpoint::model_files() const {
  std::vector<fs::path> files;
  files.reserve(manifest_.model_files.size());
  for (const auto& [name, digest] : manifest_.model_files) files.push_back(folder_ / model_files_name / name);
  return files;
}

StoredTensors Checkpoint::weights(const std::set<std::string>& names) const {
  StoredTensors tensors;
  for_each_box([&](const std::string& slot, const std::string& name, const StoredBox& stored) {
    if (slot == StatePiece::weights_slot && names.contains(name)) tensors.add(name, stored);
  });
  return tensors;
}

void Checkpoint::fill(const std::vector<StatePiece>& pieces) const {
  std::map<SlotAndName, std::vector<const StatePiece*>> wanted;
  for (const StatePiece& piece : pieces) {
    const std::string& name = piece.spec->name;
    if (const Shape* shape = shape_in(piece.slot, name); shape == nullptr || *shape != piece.spec->shape) {
      throw bad_input(
          "the checkpoint {} is of another model: it lacks `{}/{}` in this model's shape. Check model.path and "
          "output.dir.",
          folder_.string(), piece.slot, name);
    }
    wanted[{piece.slot, name}].push_back(&piece);
  }
  for_each_box([&](const std::string& slot, const std::string& name, const StoredBox& stored) {
    for (const StatePiece* piece : wanted[{slot, name}]) {
      if (volume(overlap(piece->box, stored.box)) == 0) continue;
      piece->for_each_chunk([&](const Box& box, const Tensor& chunk) { stored.read_overlap(box, chunk); });
    }
  });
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
