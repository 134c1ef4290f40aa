#include "checkpoint/pretrained.h"

#include <ATen/ops/empty.h>

#include <set>

#include "base/hash.h"
#include "base/text.h"
#include "checkpoint/safetensors.h"
#include "kernels/storage.h"

namespace keel {
namespace {

struct Found {
  std::shared_ptr<const fs::path> file;
  SafetensorsEntry entry;
};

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

std::map<std::string, Found> find_tensors(const fs::path& folder) {
  std::map<std::string, Found> found;
  for (const fs::path& path : weight_files(folder)) {
    const auto file = std::make_shared<const fs::path>(path);
    for (const SafetensorsEntry& entry : read_safetensors_header(path)) found[entry.name] = {file, entry};
  }
  return found;
}

std::string describe(const Shape& shape) {
  std::vector<std::string> sizes;
  for (const std::int64_t size : shape) sizes.push_back(std::to_string(size));
  return "[" + printable(join(sizes, ", ")) + "]";
}

StoredBox checked_box(const Found& found, const Shape& shape) {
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

/// The bytes of a matrix's middle row, or of a whole vector, in fp32.
std::string sample_of(const StoredBox& stored) {
  StoredTensors alone;
  alone.add("", stored);
  const std::int64_t middle = stored.box[0].size() / 2;
  const Box box = stored.box.size() > 1 ? rows_of(stored.box, {middle, middle + 1}) : stored.box;
  const Tensor values = at::empty(shape_of(box), at::kFloat);
  alone.read("", box, values);
  const std::span<char> bytes = host_bytes(values);
  return {bytes.begin(), bytes.end()};
}

/// Takes out of `found` every tensor that holds the parameter `name`.
std::vector<Found> claim(std::map<std::string, Found>& found, const Architecture& architecture,
                         const std::string& name) {
  std::vector<std::string> spellings{name};
  if (name.starts_with(architecture.base_prefix)) spellings.push_back(name.substr(architecture.base_prefix.size()));
  if (architecture.tied_names.contains(name)) spellings.push_back(architecture.tied_names.at(name));
  std::vector<Found> claimed;
  for (const std::string& spelling : spellings) {
    if (auto entry = found.extract(spelling)) claimed.push_back(entry.mapped());
  }
  return claimed;
}

template <typename Tensors>
void warn_of_unused(Tensors unused, const fs::path& folder, Reporter& reporter) {
  // Old releases of transformers saved these constants beside the weights.
  std::erase_if(unused, [](const auto& entry) {
    return entry.first.ends_with(".inv_freq") || entry.first.ends_with(".attn.bias") ||
           entry.first.ends_with(".attn.masked_bias");
  });
  if (unused.empty()) return;
  reporter.warn(
      fmt::format("{} holds {} that config.json has no use for, such as `{}`. The trained model leaves them out.",
                  folder.string(), counted(std::ssize(unused), "tensor"), printable(unused.begin()->first)));
}

std::vector<StatePiece> held_weights(const ModelState& state) {
  std::vector<StatePiece> pieces = state.held_pieces();
  std::erase_if(pieces, [](const StatePiece& piece) { return piece.slot != StatePiece::weights_slot; });
  return pieces;
}

void fill_weights(ModelState& state, const std::function<void(const ParameterSpec&, const Box&, const Tensor&)>& fill) {
  for (const StatePiece& piece : held_weights(state))
    piece.for_each_chunk([&](const Box& box, const Tensor& chunk) { fill(*piece.spec, box, chunk); });
}

}  // namespace

PretrainedWeights::PretrainedWeights(const fs::path& folder, const Architecture& architecture, Reporter& reporter) {
  std::map<std::string, Found> found = find_tensors(folder);
  Hasher hasher;
  for (const auto& [name, shape] : tensor_shapes(build_model(architecture, {}, 0))) {
    const std::vector<Found> copies = claim(found, architecture, name);
    if (copies.empty()) {
      throw bad_input(
          "the weights in {} lack `{}`, which config.json asks for. Use the config.json that belongs to these weights.",
          folder.string(), name);
    }
    const StoredBox stored = checked_box(copies.front(), shape);
    const std::string sample = sample_of(stored);
    if (copies.size() > 1 && sample != sample_of(checked_box(copies.back(), shape))) {
      throw bad_input("{}: `{}` and `{}` differ, but config.json ties them. Set tie_word_embeddings to false there.",
                      folder.string(), copies.front().entry.name, copies.back().entry.name);
    }
    tensors_.add(name, stored);
    hasher.add_field(sample);
  }
  fingerprint_ = hasher.digest();
  warn_of_unused(std::move(found), folder, reporter);
}

PretrainedWeights::PretrainedWeights(const Checkpoint& checkpoint, const Architecture& architecture, Reporter& reporter)
    : checkpoint_(checkpoint) {
  std::map<std::string, Shape> unused = checkpoint.shapes();
  for (const auto& [name, shape] : tensor_shapes(build_model(architecture, {}, 0))) {
    if (const auto saved = unused.extract(name); !saved || saved.mapped() != shape) {
      throw bad_input("the checkpoint {} lacks `{}` in the shape {}. Undo the changes in model.config.",
                      checkpoint.folder().string(), name, describe(shape));
    }
  }
  warn_of_unused(std::move(unused), checkpoint.folder(), reporter);
}

void PretrainedWeights::load_into(ModelState& state) const {
  if (checkpoint_) return checkpoint_->fill(held_weights(state));
  fill_weights(state, [this](const ParameterSpec& spec, const Box& box, const Tensor& chunk) {
    tensors_.read(spec.name, box, chunk);
  });
}

void initialise_randomly(ModelState& state, std::uint64_t seed, int threads) {
  fill_weights(state, [&](const ParameterSpec& spec, const Box& box, const Tensor& chunk) {
    chunk.copy_(initial_values(spec, box, seed, threads));
  });
}

}  // namespace keel
