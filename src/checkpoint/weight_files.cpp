#include "checkpoint/weight_files.h"

#include <ATen/ops/empty.h>

#include <set>

#include "base/text.h"
#include "kernels/storage.h"
#include "model/hf_config.h"
#include "model/tensor_names.h"

namespace keel {
namespace {

std::set<fs::path> files_in_index(const fs::path& index) {
  const HfConfig weight_map = HfConfig::read(index).object("weight_map");
  std::set<fs::path> files;
  for (const std::string& tensor : weight_map.fields()) {
    const fs::path name = weight_map.text(tensor);
    if (name.has_parent_path()) throw weight_map.refuse(tensor, "it must name a file in the same folder.");
    const fs::path file = index.parent_path() / name;
    if (files.insert(file).second && !fs::exists(file)) {
      throw bad_input("{} is missing, although {} lists it. Copy or download it again.", file.string(),
                      index.filename().string());
    }
  }
  return files;
}

std::set<fs::path> weight_files(const fs::path& folder) {
  if (fs::exists(folder / "model.safetensors")) return {folder / "model.safetensors"};
  if (fs::exists(folder / "model.safetensors.index.json"))
    return files_in_index(folder / "model.safetensors.index.json");
  if (fs::exists(folder / "pytorch_model.bin") || fs::exists(folder / "pytorch_model.bin.index.json")) {
    throw bad_input(
        "{} holds pytorch_model.bin, but keel reads only model.safetensors. Load and save it once with transformers.",
        folder.string());
  }
  throw bad_input(
      "{} has no weights: model.safetensors and model.safetensors.index.json are both missing. Add them, or set "
      "model.init=random to train from scratch.",
      folder.string());
}

}  // namespace

WeightFiles::WeightFiles(fs::path folder) : folder_(std::move(folder)) {
  for (const fs::path& path : weight_files(folder_)) {
    const auto file = std::make_shared<const fs::path>(path);
    for (const SafetensorsEntry& entry : read_safetensors_header(path)) add({file, entry});
  }
}

void WeightFiles::add(const Found& found) {
  const std::string name = plain_name(found.entry.name);
  const Shape& shape = found.entry.shape;
  const auto dtype = dtype_from_safetensors(found.entry.dtype);
  const bool is_gated = name.ends_with(".experts.gate_up_proj");
  if ((!is_gated && !name.ends_with(".experts.down_proj")) || !dtype || shape.size() != 3 ||
      volume(whole_box(shape)) == 0) {
    found_[name] = found;
    return;
  }
  // [experts, out, in], with the gate's outputs before the others.
  const auto projections = is_gated ? std::vector{"gate_proj", "up_proj"} : std::vector{"down_proj"};
  Found slice = found;
  slice.entry.shape = {shape[1] / std::ssize(projections), shape[2]};
  for (std::int64_t expert = 0; expert < std::min<std::int64_t>(shape[0], 1 << 18); ++expert) {
    for (const char* projection : projections) {
      found_[fmt::format("{}.{}.{}.weight", name.substr(0, name.rfind('.')), expert, projection)] = slice;
      slice.entry.offset += volume(whole_box(slice.entry.shape)) * static_cast<std::int64_t>(c10::elementSize(*dtype));
    }
  }
}

StoredBox WeightFiles::claim(const std::vector<std::string>& names, const Shape& shape) {
  std::vector<const Found*> copies;
  for (const std::string& name : names) {
    const auto found = found_.find(plain_name(name));
    if (found == found_.end()) continue;
    found->second.is_claimed = true;
    copies.push_back(&found->second);
  }
  if (copies.empty()) {
    throw bad_input(
        "the weights in {} lack `{}`, which config.json asks for. Use the config.json that belongs to these weights.",
        folder_.string(), names.front());
  }
  StoredBox stored = checked_box(*copies.front(), shape);
  if (copies.size() > 1 && sample_of(stored) != sample_of(checked_box(*copies.back(), shape))) {
    throw bad_input("{}: `{}` and `{}` differ, but config.json ties them. Set tie_word_embeddings to false there.",
                    folder_.string(), copies.front()->entry.name, copies.back()->entry.name);
  }
  return stored;
}

std::vector<std::string> WeightFiles::unclaimed() const {
  std::vector<std::string> names;
  for (const auto& [name, found] : found_) {
    // Old releases of transformers saved these constants beside the weights.
    const bool is_constant = name.ends_with(".inv_freq") || name.ends_with(".attn.bias") ||
                             name.ends_with(".attn.masked_bias") || name.ends_with(".position_ids");
    if (!found.is_claimed && !is_constant) names.push_back(found.entry.name);
  }
  return names;
}

StoredBox WeightFiles::checked_box(const Found& found, const Shape& shape) {
  const SafetensorsEntry& entry = found.entry;
  if (entry.shape != shape) {
    throw bad_input(
        "{}: `{}` has the shape {}, but config.json asks for {}. Use the config.json that belongs to these weights.",
        found.file->string(), entry.name, describe(entry.shape), describe(shape));
  }
  const auto dtype = dtype_from_safetensors(entry.dtype);
  if (!dtype) {
    throw bad_input("{}: `{}` is stored as {}, which keel cannot train. Use weights in fp32, bf16 or fp16.",
                    found.file->string(), entry.name, printable(entry.dtype));
  }
  return {found.file, entry.offset, *dtype, whole_box(shape)};
}

std::string sample_of(const StoredBox& stored) {
  if (volume(stored.box) == 0) return "";
  const std::int64_t middle = stored.box[0].size() / 2;
  const Box box = stored.box.size() > 1 ? rows_of(stored.box, {middle, middle + 1}) : stored.box;
  const at::Tensor values = at::empty(shape_of(box), at::kFloat);
  stored.read_overlap(box, values);
  const std::span<char> bytes = host_bytes(values);
  return {bytes.begin(), bytes.end()};
}

std::string describe(const Shape& shape) {
  std::vector<std::string> sizes;
  for (const std::int64_t size : shape) sizes.push_back(std::to_string(size));
  return "[" + printable(join(sizes, ", ")) + "]";
}

}  // namespace keel
