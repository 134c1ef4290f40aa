#pragma once

#include <memory>

#include "engine/model_state.h"
#include "model/stream_memory.h"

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

/// Allocates what this rank's blocks carry for its streams, and has checkpoints hold it. Null if no block has memory.
std::unique_ptr<StreamMemory> hold_stream_memory(const Model& model, const Outline& outline, const StreamPolicy& policy,
                                                 ModelState& state);

}  // namespace keel
