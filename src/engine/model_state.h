#pragma once

#include <map>
#include <span>
#include <vector>

#include "engine/outline.h"
#include "engine/sharded_parameter.h"

namespace keel {

/// This rank's share of the weights, gradients and optimizer state: those of its stages' units. All of it is
/// allocated once, here.
class ModelState {
 public:
  ModelState(const Outline& outline, const StatePolicy& policy);
  ModelState(const ModelState&) = delete;
  ModelState& operator=(const ModelState&) = delete;

  // The step program's actions on a unit.
  Pending gather(int unit);
  void release(int unit);
  void open_gradients(int unit);
  Pending reduce(int unit);
  void close_gradients(int unit);

  /// Makes the sums that the program leaves to the end, after which each part holds the whole batch's gradient.
  void complete_gradients();
  /// This rank's term of the squared gradient norm, in which each element of the model counts once: an fp64 scalar.
  Tensor gradient_squares() const;
  /// The same for each of a unit's tensors, on the host. It is for reports, as it reads the device once for each.
  std::map<std::string, double> gradient_squares_by_name(int unit) const;
  void update(const UpdateSettings& settings);
  void zero_gradients();

  /// The tensors that it keeps for each trained parameter: the weights, then the optimizer's.
  std::vector<std::string> slots() const;
  /// Everything that this rank holds. After writing to them, call weights_were_written() on all ranks.
  std::vector<StatePiece> held_pieces() const { return pieces(false); }
  void weights_were_written();
  /// What this rank saves.
  std::vector<StatePiece> owned_pieces() const { return pieces(true); }

  /// Adds a tensor that is no parameter's slot to what checkpoints hold. All ranks declare the same ones.
  void declare_extra(const std::string& name, const Shape& shape);
  /// This rank holds `box` of it, contiguous, in `tensor`. Each element is owned by exactly one rank, which saves it.
  void hold_extra(const std::string& name, const Box& box, const Tensor& tensor, bool is_owned);
  std::map<std::string, Shape> extra_shapes() const;

 private:
  struct HeldUnit {
    std::vector<ShardedParameter> parameters;  // The trained ones come first.
    std::span<ShardedParameter> trained;
    const Holders* holders = nullptr;
    Residency residency;
    bool is_on_both_ends = false;  // of the pipeline

    /// Whether reduce() also sums over the copies, overlapped with the backward pass.
    bool reduces_over_copies() const {
      return holders->shards->size() == 1 && !residency.whole_gradients_are_transient;
    }
  };

  std::vector<StatePiece> pieces(bool owned_only) const;
  /// Gathers the weights that stay whole.
  void share_weights(bool trained_only);
  template <typename Visit>
  void for_each_trained(const Visit& visit) const {
    for (const auto& [index, unit] : units_) std::ranges::for_each(unit.trained, visit);
  }

  StatePolicy policy_;
  std::map<int, HeldUnit> units_;
  std::map<std::string, ParameterSpec> extras_;
  std::vector<std::pair<StatePiece, bool>> extra_pieces_;  // and whether each is owned
};

}  // namespace keel
