#include "run/source/starting_weights.h"

#include "run/admission.h"
#include "train/output/output_folder.h"

namespace keel {
namespace {

/// The other run may have gone on saving since.
fs::path folder_started_from(const SavedModel& saved, const Checkpoint& own) {
  fs::path folder = saved.files().parent_path();
  const RunIdentity& identity = own.label().identity;
  if (!saved.follows_a_run() || !identity.contains(initial_step_key)) return folder;
  folder = checkpoint_folder(folder.parent_path(), std::stoll(identity.at(initial_step_key)));
  if (fs::exists(folder)) return folder;
  throw bad_input(
      "the weights that the run started from must be read again, for its method or for another train.precision, but {} "
      "is gone. Restore it.",
      folder.string());
}

}  // namespace

std::optional<PretrainedWeights> open_starting_weights(const RankContext& context, ModelSource& model,
                                                       const std::optional<Checkpoint>& own) {
  const World& world = context.world;
  const ModelConfig& settings = context.run.config.model;
  std::optional<PretrainedWeights> weights;
  if (!world.any(settings.init == Init::pretrained)) return weights;
  if (!world.any(model.saved().has_value())) {
    first_rank_first(world, [&] { weights = model.weights(); });
    return weights;
  }
  fs::path folder;
  world.together([&] {
    if (!model.saved())
      throw bad_input("{} is a checkpoint only on other machines. Give them all the same.", settings.path);
    if (own) folder = folder_started_from(*model.saved(), *own);
  });
  // The ranks share out its verification.
  const Checkpoint saved = own ? open_checkpoint(folder, world) : model.saved()->open(world, context.observer);
  world.together([&] { weights = model.weights(saved); });
  return weights;
}

}  // namespace keel
