#pragma once

#include <functional>
#include <memory>

#include "checkpoint/checkpoint.h"
#include "comm/world.h"
#include "config/run_file.h"
#include "data/run_data.h"
#include "kernels/local_device.h"
#include "run/source/model_source.h"
#include "train/liveness.h"
#include "train/observer.h"

// What training and evaluation share in setting up.
namespace keel {

/// What one rank of a run works with.
struct RankContext {
  const RunFile& run;
  const Placement& placement;
  const LocalDevice& device;
  const World& world;
  Observer& observer;
  Liveness& liveness;
};

/// Runs `work` on the first rank, which fills the caches and shows its progress, and then on the others. All
/// throw if any does.
void first_rank_first(const World& world, const std::function<void()>& work);

/// All ranks call it.
Layout agree_on_layout(const RankContext& context);

/// Refuses ranks that read different settings or files, and so would enter different collectives. All ranks call it.
void require_same_inputs(const World& world, RunConfig config, const std::vector<const Dataset*>& datasets,
                         const RunIdentity& identity);

/// `data.seq_length`, or its default for this model.
std::int64_t sequence_length(const RunConfig& config, const Architecture& architecture);

/// What the model decides about the data. `model` must outlive the result.
DatasetOptions dataset_options(const RunConfig& config, ModelSource& model);

/// Drops what the run does not evaluate on, and checks that the model can take the samples.
void fit_data_to_model(RunData& data, const RunFile& run, DataUse use, const Architecture& architecture,
                       Reporter& reporter);

/// Opens the run's data, and checks that the model can take its samples.
RunData open_data_for(const RankContext& context, DataUse use, ModelSource& model);

/// The tokens in the longest sample of any part.
std::int64_t longest_sample(const RunData& data);

/// Likewise, the most that decoding one side input takes.
std::int64_t decoding_bytes(const RunData& data);

/// Fills `state` from the checkpoint, or else from the weights, or else at random. All ranks call it.
void load_state(const RankContext& context, const std::optional<Checkpoint>& checkpoint,
                const std::optional<PretrainedWeights>& weights, ModelState& state);

/// Fills all of `state` but the frozen weights of which a checkpoint may have only rounded copies. All ranks call it.
void load_trained_state(const RankContext& context, const Checkpoint& checkpoint, ModelState& state);

}  // namespace keel
