#pragma once

#include <list>

#include "methods/trainer.h"
#include "run/source/model_source.h"
#include "train/rank_context.h"

namespace keel {

/// A run's method, and the files of the further models that it names.
class MethodModels {
 public:
  /// Reads their configs, but no weights. Refuses a model that cannot run beside the `trained` one.
  MethodModels(const RunFile& run, const Architecture& trained, Reporter& reporter);

  const MethodSetup& setup() const { return setup_; }
  /// Whether one of them is the model that the run starts from.
  bool need_starting_weights() const;
  /// Fetches the weights of those that have a path, and adds their digests. No checkpoint holds them, so a resumed run
  /// reads them again. Returns whether they change a model. It does not communicate.
  bool open_weights(RunIdentity& identity);
  /// With no `starting` weights, the run began with random ones. All ranks call it.
  void load_into(Trainer& trainer, const RankContext& context, const std::optional<PretrainedWeights>& starting) const;

 private:
  struct Source {
    std::string name;
    RunFile run;  // as if it started from this model
    std::optional<ModelSource> files;
    std::optional<PretrainedWeights> weights;
  };

  MethodSetup setup_;
  std::list<Source> sources_;
};

}  // namespace keel
