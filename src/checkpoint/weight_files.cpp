#include "checkpoint/weight_files.h"

#include <ATen/ops/empty.h>

#include <set>
#include <sstream>

#include "base/text.h"
#include "checkpoint/torch/torch_file.h"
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

/// What DeepSpeed saved: in the folder, or in that of the iteration that it names.
std::optional<fs::path> find_model_states(fs::path folder) {
  constexpr const char* name = "mp_rank_00_model_states.pt";
  if (const fs::path tracker = folder / "latest_checkpointed_iteration.txt"; fs::exists(tracker)) {
    std::string iteration;
    std::istringstream(read_text_file(tracker)) >> iteration;
    if (const std::optional<int> number = parse_count(iteration)) {
      iteration = std::to_string(*number);
    } else if (iteration != "release") {
      throw bad_input("{} holds `{}`, not an iteration. Write the number of a folder beside it, or remove it.",
                      tracker.string(), printable(iteration));
    }
    folder /= iteration;
    if (!fs::exists(folder / name)) {
      throw bad_input(
          "{} is missing, although {} names its folder. Correct that file, or give the checkpoint's folder.",
          (folder / name).string(), tracker.filename().string());
    }
  }
  if (fs::exists(folder / "mp_rank_01_model_states.pt")) {
    throw bad_input(
        "{} holds a model that is split over model-parallel ranks. Give the unsplit checkpoint, which keel splits by "
        "itself.",
        folder.string());
  }
  return fs::exists(folder / name) ? std::optional(folder / name) : std::nullopt;
}

struct FileList {
  std::set<fs::path> paths;
  bool are_pickles = false;
};

FileList weight_files(const fs::path& folder) {
  for (const std::string name : {"model.safetensors", "pytorch_model.bin"}) {
    const bool are_pickles = name.ends_with(".bin");
    if (fs::exists(folder / name)) return {{folder / name}, are_pickles};
    if (const fs::path index = folder / (name + ".index.json"); fs::exists(index))
      return {files_in_index(index), are_pickles};
  }
  if (const std::optional<fs::path> states = find_model_states(folder)) return {{*states}, true};
  throw bad_input(
      "{} has no weights: no model.safetensors or pytorch_model.bin, no index of either, and no "
      "mp_rank_00_model_states.pt. Add them, or set model.init=random to train from scratch.",
      folder.string());
}

}  // namespace

WeightFiles::WeightFiles(fs::path folder) : folder_(std::move(folder)) {
  const FileList files = weight_files(folder_);
  for (const fs::path& path : files.paths) {
    const auto file = std::make_shared<const fs::path>(path);
    if (files.are_pickles) {
      for (const auto& [entry, strides] : read_torch_file(path)) add({file, entry, strides});
    } else {
      for (const SafetensorsEntry& entry : read_safetensors_header(path)) add({file, entry});
    }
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
  const Shape strides = found.strides.empty() ? Shape{shape[1] * shape[2], shape[2], 1} : found.strides;
  if (!found.strides.empty()) slice.strides = {strides[1], strides[2]};
  const auto element_bytes = static_cast<std::int64_t>(c10::elementSize(*dtype));
  for (std::int64_t expert = 0; expert < std::min<std::int64_t>(shape[0], 1 << 18); ++expert) {
    slice.entry.offset = found.entry.offset + expert * strides[0] * element_bytes;
    for (const char* projection : projections) {
      found_[fmt::format("{}.{}.{}.weight", name.substr(0, name.rfind('.')), expert, projection)] = slice;
      slice.entry.offset += slice.entry.shape[0] * strides[1] * element_bytes;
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
        "{}: `{}` has the shape {}, but config.json asks for {}. Use the config.json, or the sizes, that belong to "
        "these weights.",
        found.file->string(), entry.name, describe(entry.shape), describe(shape));
  }
  const auto dtype = dtype_from_safetensors(entry.dtype);
  if (!dtype) {
    throw bad_input("{}: `{}` is stored as {}, which keel cannot train. Use weights in fp32, bf16 or fp16.",
                    found.file->string(), entry.name, printable(entry.dtype));
  }
  return {found.file, entry.offset, *dtype, whole_box(shape), found.strides};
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
