#pragma once

#include "engine/model_state.h"
#include "nn/block.h"

namespace keel {

/// A run's streams are the places in its global batch.
struct StreamPolicy {
  const Device& device;
  const Mesh& mesh;
  at::ScalarType dtype;
  std::int64_t streams = 0;
  std::int64_t window = 0;
  bool trains = false;
  bool samples_stand_alone = false;  ///< Nothing is then carried.
};

/// The memory behind the StreamStates of this rank's blocks.
class StreamStates {
 public:
  /// Allocates it, and has `saved` put it into checkpoints.
  StreamStates(const Model& model, const Outline& outline, const StreamPolicy& policy, ModelState& saved);

  /// On each data rank. Empty unless a block declares such state, and a stream must thus stay on its rank.
  std::optional<std::int64_t> per_rank() const { return per_rank_; }
  /// On any rank.
  bool carry_anything() const { return carry_anything_; }

  /// Of what the latest passes wrote on this rank. It waits for the device.
  bool are_finite() const;
  /// What the latest passes wrote is what update `step` leaves to the next.
  void commit(std::int64_t step);
  /// The update that was last committed, or 0.
  std::int64_t step() const { return step_; }
  /// After loading a checkpoint.
  void set_step(std::int64_t step);

 private:
  void hold(StreamState& state, const std::string& name, const StreamPolicy& policy, ModelState& saved);

  const Device& device_;
  std::optional<std::int64_t> per_rank_;
  bool carry_anything_ = false;
  std::int64_t step_ = 0;
  std::vector<StreamState*> held_;
};

/// What one stream of that block takes on a rank that trains.
std::int64_t bytes_for_a_stream(const ModelBlock& block, std::int64_t window, at::ScalarType dtype);

}  // namespace keel
