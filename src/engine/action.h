#pragma once

#include <vector>

#include "comm/layout.h"

namespace keel {

/// What a forward pass keeps for the backward pass.
enum class Saving { nothing, inputs, costly_results, everything };

/// One line of a step program. An action that communicates only starts; a later `await_` action ends it.
struct Action {
  enum class Kind {
    // `subject` is a block.
    forward,
    recompute,
    backward,
    finish_backward,  // The gradients of linear layers' weights, which the backward pass deferred.
    // `subject` is the block whose outputs, or their gradients, travel.
    send,
    await_send,
    receive,
    await_receive,
    // `subject` is a unit.
    gather,
    await_gather,
    release,
    open_gradients,
    reduce,
    await_reduce,
    settle,  // Measures or applies its gradients, which are complete, and frees them.
    // Frees what is left of a micro-batch.
    retire,
  };

  Kind kind;
  int subject = 0;
  int micro_batch = 0;
  Direction direction = Direction::forward;  ///< Of a send or receive.
  Saving saving = Saving::nothing;           ///< Of a forward pass.
  bool defers = false;                       ///< Of a backward pass.

  bool computes() const { return kind <= Kind::finish_backward; }
};

using Program = std::vector<Action>;

}  // namespace keel
