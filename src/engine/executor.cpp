#include "engine/executor.h"

#include <tuple>

#include "kernels/autograd.h"

namespace keel {
namespace {

using Kind = Action::Kind;

Tensors tensors_of(const Activations& activations) {
  Tensors tensors;
  for (const auto& [name, tensor] : activations) tensors.push_back(tensor);
  return tensors;
}

/// A block's forward pass, waiting for its backward pass.
struct Frame {
  Activations inputs;  // only until it is recomputed
  Activations outputs;
  Activations input_gradients;
};

/// All that exists of one micro-batch on this rank.
struct Flight {
  Pass pass;
  std::map<int, Frame> frames;  // by block
  /// By the block that produced them: its outputs going forward, and their gradients going backward.
  std::map<std::pair<Direction, int>, Activations> waiting;
  std::map<int, std::vector<std::function<void()>>> deferred;  // by block

  Activations take(Direction direction, int producer) {
    auto entry = waiting.extract({direction, producer});
    return entry ? std::move(entry.mapped()) : Activations{};
  }
};

class Executor {
 public:
  Executor(const Model& model, ModelState& state, const PassSource& source, const Inspector& inspect)
      : model_(model), state_(state), source_(source), inspect_(inspect) {}

  void run(const Action& action) {
    switch (action.kind) {
      case Kind::forward:
        return forward(action);
      case Kind::recompute:
        return recompute(action);
      case Kind::backward:
        return backward(action);
      case Kind::finish_backward:
        return finish_backward(action);
      case Kind::send:
        return start(action, send(action));
      case Kind::await_send:
        return await(Kind::send, action);
      case Kind::receive:
        return start(action, receive(action));
      case Kind::await_receive:
        return await(Kind::receive, action);
      case Kind::gather:
        return start(action, state_.gather(action.subject));
      case Kind::await_gather:
        return await(Kind::gather, action);
      case Kind::release:
        return state_.release(action.subject);
      case Kind::open_gradients:
        return state_.open_gradients(action.subject);
      case Kind::reduce:
        return start(action, state_.reduce(action.subject));
      case Kind::await_reduce:
        await(Kind::reduce, action);
        return state_.close_gradients(action.subject);
      case Kind::settle:
        return state_.settle(action.subject);
      case Kind::retire:
        flights_.erase(action.micro_batch);
    }
  }

 private:
  using PendingKey = std::tuple<Kind, int, int, Direction>;

  void start(const Action& action, Pending pending) {
    pending_[{action.kind, action.subject, action.micro_batch, action.direction}] = std::move(pending);
  }

  void await(Kind started, const Action& action) {
    const PendingKey key{started, action.subject, action.micro_batch, action.direction};
    pending_.at(key).wait();
    pending_.erase(key);
  }

  Flight& flight_of(const Action& action) {
    if (!flights_.contains(action.micro_batch))
      flights_.emplace(action.micro_batch, Flight{source_(action.micro_batch)});
    return flights_.at(action.micro_batch);
  }

  const Block& block_of(const Action& action) const { return *model_.blocks[action.subject].block; }
  bool is_last(const Action& action) const { return action.subject + 1 == std::ssize(model_.blocks); }

  void show(const Action& action, const Activations& results) const {
    if (!inspect_) return;
    for (const auto& [name, tensor] : results) inspect_(action, flights_.at(action.micro_batch).pass, tensor);
  }

  void forward(const Action& action) {
    Flight& flight = flight_of(action);
    const Activations inputs = flight.take(Direction::forward, action.subject - 1);
    Activations outputs;
    if (action.saving == Saving::nothing || action.saving == Saving::inputs) {
      const at::NoGradGuard no_grad;
      outputs = block_of(action).forward(flight.pass, inputs);
      if (action.saving == Saving::inputs) flight.frames[action.subject].inputs = inputs;
    } else {
      record(action, inputs);
      for (const auto& [name, tensor] : flight.frames[action.subject].outputs) outputs[name] = tensor.detach();
    }
    if (!is_last(action)) show(action, flight.waiting[{Direction::forward, action.subject}] = std::move(outputs));
  }

  void recompute(const Action& action) {
    Flight& flight = flight_of(action);
    const Tensor sums = std::exchange(flight.pass.sums, Tensor());
    record(action, std::exchange(flight.frames.at(action.subject).inputs, {}));
    flight.pass.sums = sums;
  }

  /// Runs the block under autograd, in a graph of its own whose roots hand their gradients to the frame.
  void record(const Action& action, Activations inputs) {
    Flight& flight = flight_of(action);
    Frame& frame = flight.frames[action.subject];
    for (auto& [name, tensor] : inputs) {
      tensor = Operation({}).finish({tensor}, [&frame, name = name](const Tensors& gradients) {
        frame.input_gradients[name] = gradients[0];
        return Tensors{};
      })[0];
    }
    flight.pass.rebuild_cheap_results = action.saving == Saving::costly_results;
    frame.outputs = block_of(action).forward(flight.pass, inputs);
  }

  void backward(const Action& action) {
    Flight& flight = flight_of(action);
    Frame& frame = flight.frames.at(action.subject);
    const Tensors outputs = tensors_of(frame.outputs);
    flight.pass.deferred = action.defers ? &flight.deferred[action.subject] : nullptr;
    run_backward(outputs, is_last(action) ? Tensors{flight.pass.loss.seed}
                                          : tensors_of(flight.take(Direction::backward, action.subject)));
    show(action, flight.waiting[{Direction::backward, action.subject - 1}] = std::move(frame.input_gradients));
    flight.frames.erase(action.subject);
    flight.pass.deferred = nullptr;
  }

  void finish_backward(const Action& action) {
    const at::NoGradGuard no_grad;
    auto work = flights_.at(action.micro_batch).deferred.extract(action.subject);
    for (std::function<void()>& piece : work.mapped()) std::exchange(piece, nullptr)();
  }

  Pending send(const Action& action) {
    Flight& flight = flights_.at(action.micro_batch);
    return flight.pass.mesh.outgoing(action.direction)
        .send(tensors_of(flight.take(action.direction, action.subject)), 1);
  }

  Pending receive(const Action& action) {
    Flight& flight = flight_of(action);
    Activations& arriving = flight.waiting[{action.direction, action.subject}];
    for (const auto& [name, width] : block_of(action).traits().outputs) {
      arriving[name] = flight.pass.new_rows(flight.pass.residual_rows().size(), width);
    }
    return flight.pass.mesh.incoming(action.direction).receive(tensors_of(arriving), 0);
  }

  const Model& model_;
  ModelState& state_;
  const PassSource& source_;
  const Inspector& inspect_;
  std::map<int, Flight> flights_;
  std::map<PendingKey, Pending> pending_;
};

}  // namespace

void execute(const Program& program, const Model& model, const Outline& outline, ModelState& state,
             const PassSource& source, const std::vector<ActionWatcher*>& watchers, const Inspector& inspect) {
  Executor executor(model, state, source, inspect);
  for (const Action& action : program) {
    for (ActionWatcher* watcher : watchers) watcher->starting(action, outline);
    executor.run(action);
    for (ActionWatcher* watcher : watchers) watcher->finished(action, outline);
  }
}

}  // namespace keel
