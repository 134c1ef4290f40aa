#include "checkpoint/model_export.h"

#include <ATen/ops/empty.h>

#include <charconv>
#include <nlohmann/json.hpp>
#include <span>

#include "base/json.h"
#include "checkpoint/adapters.h"
#include "checkpoint/file_blocks.h"
#include "checkpoint/files/adapter_base.h"
#include "checkpoint/non_finite_weights.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/weights/saved_weights.h"
#include "tokenizer/added_vocabulary.h"

namespace keel {
namespace {

/// Says what an export wrote, so that a later one replaces nothing else.
constexpr const char* record_name = ".keel-export.json";
constexpr const char* unfinished_export = ".keel-partial";
constexpr int record_version = 1;
constexpr std::array dtype_names{"float32", "bfloat16", "float16"};

struct WeightFile {
  std::string name = "model.safetensors";
  std::vector<SafetensorsEntry> entries;
  std::int64_t bytes = 0;
};

/// The tensors that an export writes.
struct Contents {
  const Checkpoint& checkpoint;
  Adapters adapters;
  bool adapters_only;
  bool base_only;
  TensorSources base_tensors;
  /// Empty where the export would only round them again as the checkpoint did.
  std::optional<FrozenOriginals> originals;

  Contents(const Checkpoint& saved, const ExportOptions& options)
      : checkpoint(saved), adapters(saved), adapters_only(options.adapters_only), base_only(options.base_only) {
    if (base_only) base_tensors = adapters.base_tensors();
    if (!adapters_only && (options.precision != saved.label().precision || !adapters.empty())) originals.emplace(saved);
  }

  const TensorSources& sources() const {
    return base_only ? base_tensors : adapters_only ? adapters.peft_tensors() : adapters.merged_tensors();
  }
  /// The file without which the folder does not load.
  const char* config_name() const { return adapters_only ? peft_config_name : "config.json"; }
};

std::vector<WeightFile> plan_files(const Contents& contents, const ExportOptions& options) {
  const at::ScalarType dtype = dtype_of(options.precision);
  std::vector<WeightFile> files(1);
  if (contents.adapters_only) files[0].name = "adapter_model.safetensors";
  for (const auto& [name, source] : contents.sources()) {
    const Shape& shape = contents.checkpoint.shapes().at(source);
    const std::int64_t bytes = volume(whole_box(shape)) * static_cast<std::int64_t>(c10::elementSize(dtype));
    if (!contents.adapters_only && files.back().bytes > 0 && files.back().bytes + bytes > options.file_bytes)
      files.emplace_back();
    files.back().entries.push_back({name, safetensors_name(dtype), shape});
    files.back().bytes += bytes;
  }
  for (std::size_t i = 0; files.size() > 1 && i < files.size(); ++i)
    files[i].name = fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, files.size());
  return files;
}

void refuse_if_ruined(const Checkpoint& checkpoint, const NonFiniteWeights& found) {
  const RunIdentity& identity = checkpoint.label().identity;
  std::int64_t inherited = 0;
  if (const auto text = identity.find(inherited_non_finite_key); text != identity.end())
    std::from_chars(text->second.data(), text->second.data() + text->second.size(), inherited);
  if (found.count() <= inherited) return;
  throw Error(ExitStatus::diverged,
              fmt::format("training has left {} with {}, so it is not exported. Export an earlier checkpoint.",
                          checkpoint.folder().string(), found.describe()));
}

void write_tensor(const Contents& contents, const StoredTensors& weights, const SafetensorsEntry& entry,
                  SafetensorsWriter& writer, NonFiniteWeights& in_master) {
  const Checkpoint& checkpoint = contents.checkpoint;
  const Box whole = whole_box(entry.shape);
  for (const Range& rows : row_chunks(whole)) {
    const Box box = rows_of(whole, rows);
    const Tensor master = at::empty(shape_of(box), at::kFloat);
    weights.read(contents.sources().at(entry.name), box, master);
    if (contents.originals) contents.originals->restore(contents.sources().at(entry.name), box, master);
    if (!contents.base_only) contents.adapters.merge(entry.name, box, master, weights);
    const Tensor converted = master.to(dtype_from_safetensors(entry.dtype).value());
    const std::int64_t non_finite = NonFiniteWeights().look_at(entry.name, box, converted);
    if (non_finite > 0 && non_finite > in_master.look_at(entry.name, box, master)) {
      throw Error(ExitStatus::diverged, fmt::format("`{}` in {} is not finite as {}, so it is not exported. Export "
                                                    "an earlier checkpoint, or in a wider --precision.",
                                                    entry.name, checkpoint.folder().string(), entry.dtype));
    }
    refuse_if_ruined(checkpoint, in_master);
    writer.append(converted);
  }
}

void write_weights(const Contents& contents, const WeightFile& file, const fs::path& folder,
                   NonFiniteWeights& in_master) {
  SafetensorsWriter writer(folder / file.name, file.entries);
  for (std::span<const SafetensorsEntry> left = file.entries; !left.empty();) {
    const auto entries = left.first(std::min(std::ssize(left), tensors_indexed_at_once));
    left = left.subspan(entries.size());
    std::set<std::string> names;
    for (const SafetensorsEntry& entry : entries) {
      names.insert(contents.sources().at(entry.name));
      std::ranges::copy(contents.adapters.factors_of(entry.name), std::inserter(names, names.end()));
    }
    const StoredTensors weights = contents.checkpoint.weights(names);
    for (const SafetensorsEntry& entry : entries) write_tensor(contents, weights, entry, writer, in_master);
  }
  writer.finish();
}

/// Into `fresh`, which becomes `folder`. A tokenizer may be large, so only the configs are held in memory.
void copy_model_files(const Contents& contents, const std::string& dtype, const fs::path& fresh,
                      const fs::path& folder) {
  for (const fs::path& source : contents.checkpoint.model_files()) {
    const fs::path name = source.lexically_relative(contents.checkpoint.folder() / model_files_name);
    if (name == adapter_record_name || name == frozen_record_name) continue;
    if (name == (contents.adapters_only ? "config.json" : peft_config_name)) continue;
    make_folder((fresh / name).parent_path());
    File copy = File::create(fresh / name);
    if (name == "config.json") {
      const std::string text = read_file(source);
      copy.write(
          config_with_dtype(contents.base_only ? config_of_base(text, contents.adapters.is_tied()) : text, dtype));
    } else if (name == peft_config_name && contents.adapters.needs_own_base()) {
      copy.write(peft_config_on(read_file(source), folder / adapter_base_name));
    } else {
      read_in_blocks(File::open(source), [&](std::string_view bytes) { copy.write(bytes); });
    }
    copy.sync();
  }
}

Json make_index(const std::vector<WeightFile>& files) {
  std::map<std::string, std::string> weight_map;
  std::int64_t bytes = 0;
  for (const WeightFile& file : files) {
    bytes += file.bytes;
    for (const SafetensorsEntry& entry : file.entries) weight_map[entry.name] = file.name;
  }
  return {{"metadata", {{"total_size", bytes}}}, {"weight_map", weight_map}};
}

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

/// By way of `fresh`, so that a crash leaves nothing in `folder` that looks like somebody else's.
void write_record(const fs::path& fresh, const fs::path& folder, const Json& record) {
  write_json(fresh / record_name, record);
  commit_rename(fresh / record_name, folder / record_name);
}

/// Moves the new export's files up into `folder`, which may be a mount point or hold files of others.
void move_into_place(const fs::path& fresh, const fs::path& folder, const char* config, const Json& record) {
  const std::vector<std::string> names = names_in(fresh);
  Json earlier = fs::exists(folder / record_name) ? read_json_object(folder / record_name).value("files", Json::array())
                                                  : Json::array();
  // Until the end the record names no step, so after a crash the folder is keel's and is written again.
  for (const std::string& name : names) earlier.push_back(name);
  write_record(fresh, folder, {{"version", record_version}, {"step", 0}, {"files", earlier}});
  // With no config the folder does not load, as a mix of two exports must not.
  fs::remove(folder / config);
  for (const Json& name : earlier) {
    if (name == adapter_base_name || name == additional_templates_name) {
      fs::remove_all(folder / name.get<std::string>());
    } else if (name.is_string() && !fs::path(name.get<std::string>()).has_parent_path()) {
      fs::remove(folder / name.get<std::string>());
    }
  }
  for (const std::string& name : names) {
    if (name != config) fs::rename(fresh / name, folder / name);
  }
  commit_rename(fresh / config, folder / config);
  write_record(fresh, folder, record);
  fs::remove(fresh);
}

void export_adapter_base(const Contents& contents, const fs::path& folder, const World& world, Reporter& reporter) {
  std::string is_linked;
  // It keeps the dtype that its config names, in which transformers loads it.
  ExportOptions options{.base_only = true};
  world.together([&] {
    if (world.is_first() && link_adapter_base(contents.checkpoint, contents.adapters, folder)) is_linked = "yes";
    const Json config = read_json_object(contents.checkpoint.folder() / model_files_name / "config.json");
    for (std::size_t i = 0; i < dtype_names.size(); ++i) {
      if (config.value("dtype", config.value("torch_dtype", Json())) == dtype_names[i])
        options.precision = static_cast<Precision>(i);
    }
  });
  if (world.gather_text(is_linked).front().empty()) export_model(contents.checkpoint, folder, options, world, reporter);
}

}  // namespace

void export_model(const Checkpoint& checkpoint, const fs::path& folder, const ExportOptions& options,
                  const World& world, Reporter& reporter) {
  const Contents contents(checkpoint, options);
  const std::vector<WeightFile> files = plan_files(contents, options);
  const char* dtype_name = dtype_names.at(static_cast<std::size_t>(options.precision));
  const fs::path fresh = folder / unfinished_export;
  NonFiniteWeights non_finite;
  try {
    world.together([&] {
      if (!world.is_first()) return;
      fs::remove_all(fresh);
      copy_model_files(contents, dtype_name, fresh, folder);
      if (files.size() > 1) write_json(fresh / "model.safetensors.index.json", make_index(files));
    });
    world.together([&] {
      for (std::size_t i = world.rank(); i < files.size(); i += world.size())
        write_weights(contents, files[i], fresh, non_finite);
    });
    if (options.adapters_only && contents.adapters.needs_own_base())
      export_adapter_base(contents, fresh / adapter_base_name, world, reporter);
    non_finite.gather(world);
    world.together([&] { refuse_if_ruined(checkpoint, non_finite); });
  } catch (const SharedError&) {
    std::error_code ignored;
    if (world.is_first()) fs::remove_all(fresh, ignored);
    throw;
  }
  world.together([&] {
    if (!world.is_first()) return;
    move_into_place(fresh, folder, contents.config_name(),
                    {{"version", record_version},
                     {"step", checkpoint.label().position.step},
                     {"dtype", dtype_name},
                     {"files", names_in(fresh)}});
  });
  if (contents.originals) contents.originals->warn_of_rounded_weights(reporter);
  if (options.adapters_only && !contents.adapters.beyond_peft().empty())
    reporter.warn(contents.adapters.beyond_peft() + ". Without --adapter, the export is the model that was trained.");
  if (non_finite.count() > 0)
    reporter.warn(
        fmt::format("the model in {} holds {}, as the initial weights did.", folder.string(), non_finite.describe()));
}

bool is_free_for_export(const fs::path& folder) {
  if (!fs::is_directory(folder)) return !fs::exists(folder);
  return std::ranges::all_of(names_in(folder), [](const std::string& name) { return name == unfinished_export; });
}

std::optional<Exported> last_export(const fs::path& folder) {
  if (!fs::exists(folder / record_name)) return std::nullopt;
  const Json record = read_json_object(folder / record_name);
  if (!record.value("step", Json()).is_number_integer()) return std::nullopt;
  const auto* dtype = std::ranges::find_if(
      dtype_names, [&](const char* name) { return record.value("dtype", Json(dtype_names[0])) == name; });
  return dtype == dtype_names.end()
             ? std::nullopt
             : std::optional(Exported{record["step"], static_cast<Precision>(dtype - dtype_names.begin())});
}

}  // namespace keel
