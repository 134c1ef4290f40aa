#pragma once

#include <string>

#include "config/run_config.h"
#include "engine/action.h"
#include "engine/outline.h"

namespace keel {

/// How a rank keeps its share of the model. It follows from the ZeRO stage and the offload setting.
struct Residency {
  bool whole_weights_are_transient = false;
  bool whole_gradients_are_transient = false;
};

Residency residency_for(const Layout& layout, Offload offload, bool of_experts);

struct ProgramSettings {
  Layout layout;
  int pipeline_rank = 0;
  Offload offload = Offload::none;
  bool overlap = true;
  Recompute recompute = Recompute::none;
  std::optional<std::int64_t> recompute_layers;
  /// The optimizer keeps no gradients, so each unit's are settled as soon as they are complete.
  bool updates_in_backward = false;
  bool zero_bubble = false;
};

ProgramSettings program_settings(const RunConfig& config, const Layout& layout, int pipeline_rank,
                                 bool updates_in_backward = false);

/// The actions of one update's forward and backward passes or, if not `training`, of forward passes alone. They
/// depend on nothing that the data holds except the number of micro-batches, on which all ranks agree.
Program write_program(const Outline& outline, const ProgramSettings& settings, int micro_batches, bool training);

/// Those of every pipeline rank.
std::vector<Program> write_programs(const Outline& outline, const ProgramSettings& settings, int micro_batches,
                                    bool training);

/// An action in words, such as "backward layer 3, micro-batch 0".
std::string describe(const Action& action, const Outline& outline);

}  // namespace keel
