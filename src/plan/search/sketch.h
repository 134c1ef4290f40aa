#pragma once

#include <map>

#include "plan/accounts.h"
#include "plan/rehearsal/timeline.h"

namespace keel {

/// Quick figures for many layouts of one run. It rehearses the model cut down to one block of each kind, and adds those
/// costs up along the real step programs. A plan has the last word.
class Sketcher {
 public:
  explicit Sketcher(Rehearser& rehearser) : rehearser_(rehearser) {}

  /// For each pipeline rank: between updates, and at the peak of one.
  std::vector<RankMemory> memory_at_rest(const Job& job);
  std::vector<RankMemory> memory_of(const Job& job);

  /// Whether it fits with the activations that the first stage surely holds.
  bool may_fit(const Job& job);
  bool fits(const Job& job);
  /// What the products alone take, which needs no rehearsal.
  double ideal_seconds(const Job& job);
  /// A lower bound that holds for every way of sharding and offloading.
  double least_seconds(const Job& job);
  double seconds(const Job& job);

  /// Sketches less hopefully from now on, if the job's real peak on a rank is above its sketch.
  void learn(const Job& job, std::int64_t real_peak);

 private:
  using Key = std::vector<std::int64_t>;

  struct Anatomy {
    Outline outline;
    Kinds kinds;
    std::vector<BlockTraits> traits;
  };

  /// How many times the shortened model's state a rank holds: in all, and in each place.
  struct Shares {
    double all = 0;
    double device = 0;
    double host = 0;
    double file = 0;
  };

  // A `model` is one of the method's, by default the trained one.
  /// With all experts, whatever the job's expert parallelism.
  const std::vector<Model>& models_for(const Job& job);
  const Anatomy& anatomy_of(const Job& job, std::size_t model = 0);
  /// With the method's first `models` only.
  const Rehearsal& rehearse_shortened(const Job& job, int micro_batches, std::size_t models, const Key& key);
  const Rehearsal& computations(const Job& job);
  const Rehearsal& state_movements(const Job& job, int micro_batches, std::size_t models);
  /// For the program that an update runs in that turn.
  CostBook book_for(const Job& job, std::size_t turn);
  /// For each pipeline rank.
  const std::vector<Shares>& state_shares(const Job& job, std::size_t model);
  /// `transients` is what each pipeline rank holds beside its state.
  std::vector<RankMemory> memory_with(const Job& job, const std::vector<std::int64_t>& transients);

  Rehearser& rehearser_;
  double transient_factor_ = 1;
  std::map<Key, std::vector<Model>> models_;
  std::map<Key, Anatomy> anatomies_;
  std::map<Key, std::vector<Shares>> state_shares_;
  std::map<Key, Rehearsal> rehearsals_;
  std::optional<FileFootprint> files_;  // They are the same for every layout.
};

}  // namespace keel
