#include "kernels/autograd.h"

#include <ATen/ops/empty.h>
#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

namespace keel {
namespace {

using torch::autograd::AutogradContext;

struct Closure : torch::CustomClassHolder {
  Backward backward;
  std::vector<bool> input_is_defined;
};

struct ClosureFunction : torch::autograd::Function<ClosureFunction> {
  /// The outputs come by pointer so that autograd does not take them for inputs.
  static Tensors forward(AutogradContext* context, at::TensorList /*inputs*/, const Tensors* outputs,
                         c10::intrusive_ptr<Closure> closure) {
    context->set_materialize_grads(false);
    context->saved_data["closure"] = c10::IValue::make_capsule(std::move(closure));
    // New handles, so that a closure that holds an output does not hold its own node.
    Tensors aliases;
    for (const at::Tensor& output : *outputs) aliases.push_back(output.variable_data());
    return aliases;
  }

  static Tensors backward(AutogradContext* context, Tensors gradients) {
    const auto closure = c10::static_intrusive_pointer_cast<Closure>(context->saved_data["closure"].toCapsule());
    for (at::Tensor& gradient : gradients) {
      if (gradient.defined()) gradient = gradient.contiguous();
    }
    Tensors computed = std::exchange(closure->backward, nullptr)(gradients);
    computed.resize(closure->input_is_defined.size());
    Tensors results;
    for (std::size_t i = 0; i < computed.size(); ++i) {
      if (closure->input_is_defined[i]) results.push_back(std::move(computed[i]));
    }
    constexpr int anchor_and_other_arguments = 3;
    results.resize(results.size() + anchor_and_other_arguments);
    return results;
  }
};

}  // namespace

Tensors Operation::finish(Tensors outputs, Backward backward) {
  untracked_.reset();
  if (!at::GradMode::is_enabled()) return outputs;
  auto closure = c10::make_intrusive<Closure>();
  closure->backward = std::move(backward);
  Tensors tracked;
  for (const at::Tensor& input : inputs_) {
    closure->input_is_defined.push_back(input.defined());
    if (input.defined()) tracked.push_back(input);
  }
  tracked.push_back(at::empty({0}, outputs.front().options()).requires_grad_());
  return ClosureFunction::apply(at::TensorList(tracked), &std::as_const(outputs), std::move(closure));
}

void run_backward(const Tensors& outputs, const Tensors& gradients) {
  // On an accelerator, autograd would hand each block to a thread of its own and wait for that.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  torch::autograd::backward(outputs, gradients);
}

}  // namespace keel
