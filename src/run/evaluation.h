#pragma once

#include "run/inputs.h"
#include "train/batch_feed.h"

namespace keel {

/// A global batch at a time, so that its memory does not grow with the dataset.
Evaluation evaluate(Engine& engine, const BatchFeed& feed, const Dataset& dataset,
                    std::optional<std::int64_t> most_batches);

/// `keel eval`: the loss on the validation data of the run's newest checkpoint or, if there is none or `untrained` is
/// set, of the model that it starts from. All ranks call it. It writes nothing to the output folder.
/// `settle_micro_batch` is called once the model and the data are known.
void evaluate_run(const RankContext& context, bool untrained,
                  const std::function<void(const Architecture&, const RunData&)>& settle_micro_batch);

}  // namespace keel
