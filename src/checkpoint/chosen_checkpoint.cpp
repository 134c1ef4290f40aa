#include "checkpoint/chosen_checkpoint.h"

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "checkpoint/checkpoint_folders.h"

namespace keel {
namespace {

constexpr int choice_version = 1;

fs::path choice_file(const fs::path& output_folder) { return output_folder / checkpoints_name / "best.json"; }

/// Empty for the newest.
std::optional<fs::path> find_chosen_checkpoint(const fs::path& output_folder) {
  const fs::path file = choice_file(output_folder);
  if (!fs::exists(file)) return std::nullopt;
  const Json record = read_json_object(file);
  if (record.value("version", Json()) != choice_version || !record.value("step", Json()).is_number_integer())
    throw bad_input("{} is damaged or from a later keel. Remove it to take the newest checkpoint.", file.string());
  const std::vector<std::int64_t> steps = list_checkpoints(file.parent_path());
  // The run may have gone on since.
  if (steps.empty() || record.value("last_step", Json()) != steps.back()) return std::nullopt;
  fs::path folder = checkpoint_folder(file.parent_path(), record["step"]);
  if (fs::exists(folder)) return folder;
  throw bad_input("{} names {}, which is gone. Remove that file to take the newest checkpoint.", file.string(),
                  folder.filename().string());
}

}  // namespace

void record_chosen_step(const fs::path& output_folder, std::int64_t chosen, std::int64_t last) {
  if (chosen == last) {
    fs::remove(choice_file(output_folder));
  } else {
    write_json(choice_file(output_folder), {{"version", choice_version}, {"step", chosen}, {"last_step", last}});
  }
}

std::optional<Checkpoint> open_chosen_checkpoint(const fs::path& output_folder, const World& world,
                                                 Reporter& reporter) {
  const std::string chosen =
      world.from_first([&] { return find_chosen_checkpoint(output_folder).value_or("").string(); });
  return chosen.empty() ? open_newest_checkpoint(output_folder, world, reporter) : open_checkpoint(chosen, world);
}

}  // namespace keel
