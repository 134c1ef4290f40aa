#pragma once

#include <functional>

#include "engine/action_watcher.h"
#include "engine/model_state.h"
#include "nn/block.h"

namespace keel {

/// Makes the pass for a micro-batch, when the program first needs it.
using PassSource = std::function<Pass(int micro_batch)>;

/// Is shown each tensor [residual rows, width] that a forward or backward action hands to another block.
using Inspector = std::function<void(const Action&, const Pass&, const Tensor&)>;

/// Carries out the actions in order. It makes no decisions of its own.
void execute(const Program& program, const Model& model, const Outline& outline, ModelState& state,
             const PassSource& source, const std::vector<ActionWatcher*>& watchers, const Inspector& inspect);

}  // namespace keel
