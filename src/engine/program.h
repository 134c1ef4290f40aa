#pragma once

#include <string>

#include "config/run_config.h"
#include "engine/action.h"
#include "engine/outline.h"

namespace keel {

/// Where a batch's gradient adds up.
enum class GradientStorage {
  whole,  ///< In the tensor that the backward pass writes to, which lasts.
  shard,  ///< In this rank's part. The whole exists only around a block's backward pass.
  none,   ///< The whole exists until the program settles it.
};

/// How a rank keeps its share of the model. It follows from the ZeRO stage, the offload setting and the optimizer.
struct Residency {
  bool whole_weights_are_transient = false;
  GradientStorage gradients = GradientStorage::whole;
  bool gathers_updates = false;  ///< The whole weights last, but each rank updates only its part of them.
};

Residency residency_for(const Layout& layout, Offload offload, bool of_experts, bool keeps_gradients);

struct ProgramSettings {
  Layout layout;
  int pipeline_rank = 0;
  Offload offload = Offload::none;
  bool overlap = true;
  Recompute recompute = Recompute::none;
  std::optional<std::int64_t> recompute_layers;
  bool keeps_gradients = true;  ///< As in UpdatePolicy.
  bool zero_bubble = false;
  /// The share of a rank's blocks whose sharded gradients stay whole over all micro-batches, and are reduced once.
  double whole_gradients = 0;
};

ProgramSettings program_settings(const RunConfig& config, const Layout& layout, int pipeline_rank,
                                 bool keeps_gradients = true);

/// What a block saves in a forward pass that trains, under that gradient checkpointing.
Saving saving_of(const BlockOutline& block, Recompute recompute);

/// The actions of one update's forward and backward passes or, if not `training`, of forward passes alone. They
/// depend on nothing that the data holds except the number of micro-batches, on which all ranks agree.
Program write_program(const Outline& outline, const ProgramSettings& settings, int micro_batches, bool training);

/// Those of every pipeline rank.
std::vector<Program> write_programs(const Outline& outline, const ProgramSettings& settings, int micro_batches,
                                    bool training);

/// An action in words, such as "backward layer 3, micro-batch 0".
std::string describe(const Action& action, const Outline& outline);

}  // namespace keel
