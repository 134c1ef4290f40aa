#include "run/source/saved_model.h"

#include "checkpoint/checkpoint_folders.h"
#include "checkpoint/chosen_checkpoint.h"

namespace keel {

SavedModel::SavedModel(fs::path path, fs::path folder)
    : path_(std::move(path)), folder_(std::move(folder)), label_(verify_description(folder_).label) {}

std::optional<SavedModel> SavedModel::find(const fs::path& path) {
  if (std::error_code unknown; !fs::is_directory(path, unknown) || fs::exists(path / "config.json"))
    return std::nullopt;
  if (is_checkpoint_folder(path)) return SavedModel(path, path);
  const fs::path parent = path / checkpoints_name;
  for (std::vector<std::int64_t> steps = list_checkpoints(parent); !steps.empty(); steps.pop_back()) {
    try {
      return SavedModel(path, checkpoint_folder(parent, steps.back()));
    } catch (const DamagedCheckpoint&) {
      // open() names those that are passed over.
      if (steps.size() == 1) throw;
    }
  }
  return std::nullopt;
}

Checkpoint SavedModel::open(const World& world, Reporter& reporter) const {
  if (!follows_a_run()) return open_checkpoint(folder_, world);
  std::optional<Checkpoint> chosen = open_chosen_checkpoint(path_, world, reporter);
  if (!chosen) {
    throw SharedError(ExitStatus::bad_input,
                      fmt::format("the checkpoints in {} are gone. Check model.path.", path_.string()));
  }
  return std::move(*chosen);
}

}  // namespace keel
