#include "checkpoint/model_export.h"

#include <ATen/ops/empty.h>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "checkpoint/safetensors.h"

namespace keel {
namespace {

/// Says what an export wrote, so that a later one replaces nothing else.
constexpr const char* record_name = ".keel-export.json";
constexpr int record_version = 1;

struct WeightFile {
  std::string name = "model.safetensors";
  std::vector<SafetensorsEntry> entries;
  std::int64_t bytes = 0;
};

std::vector<WeightFile> plan_files(const Checkpoint& checkpoint, const ExportOptions& options) {
  const at::ScalarType dtype = dtype_of(options.precision);
  std::vector<WeightFile> files(1);
  for (const auto& [name, shape] : checkpoint.shapes()) {
    const std::int64_t bytes = volume(whole_box(shape)) * static_cast<std::int64_t>(c10::elementSize(dtype));
    if (files.back().bytes > 0 && files.back().bytes + bytes > options.file_bytes) files.emplace_back();
    files.back().entries.push_back({name, safetensors_name(dtype), shape});
    files.back().bytes += bytes;
  }
  for (std::size_t i = 0; files.size() > 1 && i < files.size(); ++i)
    files[i].name = fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, files.size());
  return files;
}

void write_weights(const Checkpoint& checkpoint, const WeightFile& file, at::ScalarType dtype, const fs::path& folder) {
  SafetensorsWriter writer(folder / file.name, file.entries);
  for (const SafetensorsEntry& entry : file.entries) {
    const Box whole = whole_box(entry.shape);
    for (const Range& rows : row_chunks(whole)) {
      const Box box = rows_of(whole, rows);
      const Tensor chunk = at::empty(shape_of(box), dtype);
      checkpoint.read_weights(entry.name, box, chunk);
      writer.append(chunk);
    }
  }
  writer.finish();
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

/// Copies what others put into an earlier export.
void carry_over_additions(const fs::path& earlier, const fs::path& fresh) {
  const Json written = read_json_object(earlier / record_name).value("files", Json::array());
  for (const std::string& name : names_in(earlier)) {
    if (std::find(written.begin(), written.end(), name) != written.end() || fs::exists(fresh / name)) continue;
    fs::copy(earlier / name, fresh / name, fs::copy_options::recursive | fs::copy_options::copy_symlinks);
  }
}

}  // namespace

void export_model(const Checkpoint& checkpoint, const fs::path& folder, const ExportOptions& options,
                  const World& world) {
  const std::vector<WeightFile> files = plan_files(checkpoint, options);
  const fs::path fresh = folder.parent_path() / ("." + folder.filename().string() + ".keel-partial");
  const fs::path replaced = folder.parent_path() / ("." + folder.filename().string() + ".keel-replaced");
  world.together([&] {
    if (!world.is_first()) return;
    constexpr std::array dtype_names{"float32", "bfloat16", "float16"};
    ModelFiles others = checkpoint.model_files();
    set_model_dtype(others, dtype_names.at(static_cast<std::size_t>(options.precision)));
    fs::remove_all(fresh);
    write_model_files(others, fresh);
    if (files.size() > 1) write_json(fresh / "model.safetensors.index.json", make_index(files));
  });
  world.together([&] {
    for (std::size_t i = world.rank(); i < files.size(); i += world.size())
      write_weights(checkpoint, files[i], dtype_of(options.precision), fresh);
  });
  world.together([&] {
    if (!world.is_first()) return;
    write_json(fresh / record_name,
               {{"version", record_version}, {"step", checkpoint.label().position.step}, {"files", names_in(fresh)}});
    if (exported_step(folder)) {
      carry_over_additions(folder, fresh);
      fs::remove_all(replaced);
      commit_rename(folder, replaced);
    }
    commit_rename(fresh, folder);
    fs::remove_all(replaced);
  });
}

std::optional<std::int64_t> exported_step(const fs::path& folder) {
  if (!fs::exists(folder / record_name)) return std::nullopt;
  const Json step = read_json_object(folder / record_name).value("step", Json());
  return step.is_number_integer() ? std::optional(step.get<std::int64_t>()) : std::nullopt;
}

}  // namespace keel
