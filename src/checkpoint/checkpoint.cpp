#include "checkpoint/checkpoint.h"

#include <charconv>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "base/json.h"
#include "base/text.h"
#include "checkpoint/safetensors.h"
#include "model/architecture.h"

namespace keel {
namespace {

constexpr int format_version = 1;
constexpr const char* manifest_name = "manifest.json";
constexpr const char* model_files_name = "model_files";
constexpr const char* unfinished = ".partial";
constexpr std::string_view step_prefix = "step-";
constexpr std::array precision_names{"fp32", "bf16", "fp16"};

fs::path shard_path(const fs::path& folder, int rank) { return folder / fmt::format("rank-{:05}.safetensors", rank); }

std::string tensor_name(const std::string& slot, const std::string& parameter) { return slot + "/" + parameter; }

/// "slot/parameter@8,0": the tensor, and the corner of the box in it. The entry's shape gives the rest.
std::string entry_name(const StatePiece& piece) {
  std::vector<std::string> corner;
  for (const Range& range : piece.box) corner.push_back(std::to_string(range.begin));
  return tensor_name(piece.slot, piece.spec->name) + "@" + join(corner, ",");
}

Box box_of(const SafetensorsEntry& entry) {
  std::istringstream corner(entry.name.substr(entry.name.rfind('@') + 1));
  Box box;
  for (const std::int64_t size : entry.shape) {
    std::int64_t begin = 0;
    if (!(corner >> begin) || begin < 0 || begin > std::int64_t{1} << 60) return {};
    corner.ignore();
    box.push_back({begin, begin + size});
  }
  return box;
}

Error damaged(const fs::path& folder, const std::string& fault) {
  return bad_input("the checkpoint {} is damaged: {}. Restore it, or move it away to use the one before it.",
                   folder.string(), fault);
}

void write_shard(const fs::path& path, const std::vector<StatePiece>& pieces) {
  std::vector<SafetensorsEntry> entries;
  entries.reserve(pieces.size());
  for (const StatePiece& piece : pieces)
    entries.push_back({entry_name(piece), safetensors_name(piece.tensor.scalar_type()), shape_of(piece.box)});
  SafetensorsWriter writer(path, entries);
  for (const StatePiece& piece : pieces)
    piece.for_each_chunk([&](const Box& /*box*/, const Tensor& chunk) { writer.append(chunk); });
  writer.finish();
}

Json make_manifest(const CheckpointLabel& label, const Engine& engine, int shards) {
  return {{"format", "keel-checkpoint"},
          {"version", format_version},
          {"step", label.position.step},
          {"applied_updates", label.position.applied_updates},
          {"non_finite_in_a_row", label.position.non_finite_in_a_row},
          {"guards", label.position.guards},
          {"precision", precision_names.at(static_cast<std::size_t>(label.precision))},
          {"identity", label.identity},
          {"shards", shards},
          {"slots", engine.state().slots()},
          {"tensors", tensor_shapes(engine.model())}};
}

CheckpointLabel read_label(const Json& manifest, const fs::path& folder) {
  const auto* precision = std::ranges::find(precision_names, manifest.at("precision").get<std::string>());
  if (precision == precision_names.end()) throw damaged(folder, "its manifest names an unknown precision");
  const RunPosition position{manifest.at("step"), manifest.at("applied_updates"), manifest.at("non_finite_in_a_row"),
                             manifest.at("guards")};
  if (position.applied_updates < 0 || position.applied_updates > position.step)
    throw damaged(folder, "its manifest's counts disagree");
  return {position, manifest.at("identity"), static_cast<Precision>(precision - precision_names.begin())};
}

std::optional<std::int64_t> step_in_name(const fs::path& folder) {
  const std::string name = folder.filename();
  std::int64_t step = 0;
  if (name.starts_with(step_prefix)) std::from_chars(name.data() + step_prefix.size(), name.data() + name.size(), step);
  return checkpoint_folder({}, step) == name ? std::optional(step) : std::nullopt;
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& folder) : folder_(folder) {
  std::vector<std::string> slots;
  int shards = 0;
  try {
    const Json manifest = read_json_object(folder / manifest_name);
    if (manifest.at("version") != format_version) {
      throw bad_input("the checkpoint {} has format version {}, but this keel reads only version {}. Use a newer keel.",
                      folder.string(), printable(manifest["version"].dump()), format_version);
    }
    label_ = read_label(manifest, folder);
    manifest.at("tensors").get_to(shapes_);
    manifest.at("slots").get_to(slots);
    manifest.at("shards").get_to(shards);
  } catch (const Json::exception&) {
    throw damaged(folder, "a field of its manifest is missing or of the wrong type");
  }
  for (int rank = 0; rank < shards; ++rank) add_shard(shard_path(folder, rank));
  if (slots.empty() || slots.front() != StatePiece::weights_slot)
    throw damaged(folder, "its manifest lists no weights");
  for (const std::string& slot : slots) {
    for (const auto& [parameter, shape] : shapes_) {
      const std::string name = tensor_name(slot, parameter);
      if (tensors_.elements(name) != volume(whole_box(shape)))
        throw damaged(folder, fmt::format("its shards do not add up to `{}`", printable(name)));
    }
  }
}

void Checkpoint::add_shard(const fs::path& path) {
  const auto file = std::make_shared<const fs::path>(path);
  std::vector<SafetensorsEntry> entries;
  try {
    entries = read_safetensors_header(path);
  } catch (const Error&) {
    throw damaged(folder_, fmt::format("{} is {}", path.filename().string(),
                                       fs::exists(path) ? "truncated or unreadable" : "missing"));
  }
  for (const SafetensorsEntry& entry : entries) {
    const std::string name = entry.name.substr(0, entry.name.rfind('@'));
    const auto shape = shapes_.find(name.substr(name.find('/') + 1));
    const auto dtype = dtype_from_safetensors(entry.dtype);
    const Box box = box_of(entry);
    if (!dtype || shape == shapes_.end() || box.size() != shape->second.size() ||
        overlap(box, whole_box(shape->second)) != box) {
      throw damaged(folder_, fmt::format("`{}` in {} does not match the manifest", printable(entry.name),
                                         path.filename().string()));
    }
    tensors_.add(name, {file, entry.offset, *dtype, box});
  }
}

ModelFiles Checkpoint::model_files() const { return read_model_files(folder_ / model_files_name); }

void Checkpoint::read_weights(const std::string& name, const Box& box, const Tensor& into) const {
  tensors_.read(tensor_name(StatePiece::weights_slot, name), box, into);
}

void Checkpoint::load_into(ModelState& state) const {
  for (const StatePiece& piece : state.held_pieces()) {
    const std::string name = tensor_name(piece.slot, piece.spec->name);
    if (tensors_.elements(name) == 0 || shapes_.at(piece.spec->name) != piece.spec->shape) {
      throw bad_input(
          "the checkpoint {} is of another model: it lacks `{}` in this model's shape. Check model.path and "
          "output.dir.",
          folder_.string(), name);
    }
    piece.for_each_chunk([&](const Box& box, const Tensor& chunk) { tensors_.read(name, box, chunk); });
  }
}

void save_checkpoint(const fs::path& parent, const CheckpointLabel& label, const ModelFiles& model_files,
                     Engine& engine, const World& world) {
  const fs::path committed = checkpoint_folder(parent, label.position.step);
  const fs::path folder = committed.string() + unfinished;
  world.together([&] {
    if (!world.is_first()) return;
    fs::remove_all(folder);
    write_model_files(model_files, folder / model_files_name);
  });
  world.together([&] { write_shard(shard_path(folder, world.rank()), engine.state().owned_pieces()); });
  world.together([&] {
    if (!world.is_first()) return;
    write_json(folder / manifest_name, make_manifest(label, engine, world.size()));
    commit_rename(folder, committed);
  });
}

fs::path checkpoint_folder(const fs::path& parent, std::int64_t step) {
  return parent / fmt::format("{}{:06}", step_prefix, step);
}

std::vector<std::int64_t> list_checkpoints(const fs::path& parent) {
  std::set<std::int64_t> steps;
  if (!fs::is_directory(parent)) return {};
  for (const fs::directory_entry& entry : fs::directory_iterator(parent)) {
    if (const auto step = step_in_name(entry.path())) steps.insert(*step);
  }
  return {steps.begin(), steps.end()};
}

void prune_checkpoints(const fs::path& parent, std::int64_t keep) {
  const std::vector<std::int64_t> steps = list_checkpoints(parent);
  for (std::int64_t i = 0; keep > 0 && i + keep < std::ssize(steps); ++i) {
    // Renamed first, so that a half-removed checkpoint is never taken for a whole one.
    const fs::path folder = checkpoint_folder(parent, steps[i]);
    fs::remove_all(folder.string() + unfinished);
    commit_rename(folder, folder.string() + unfinished);
  }
  const std::vector<fs::path> entries(fs::directory_iterator(parent), {});
  for (const fs::path& entry : entries) {
    if (entry.extension() == unfinished && step_in_name(entry.stem())) fs::remove_all(entry);
  }
}

}  // namespace keel
