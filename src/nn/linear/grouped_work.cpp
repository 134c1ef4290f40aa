#include "nn/linear/grouped_work.h"

#include "nn/linear/linear_work.h"

namespace keel {

Parameter* GroupedLinear::plain_stack() const {
  const auto is_plain = [](const Linear& expert) {
    const LinearTerm& weight = expert.weights_.front();
    return expert.weights_.size() == 1 && weight.expert.has_value() && !weight.is_transposed &&
           !weight.parameter->spec.format && expert.biases_.empty() && expert.adapters_.empty();
  };
  return std::ranges::all_of(held_, is_plain) ? held_.front().weights_.front().parameter : nullptr;
}

bool GroupedLinear::has_adapters() const {
  return std::ranges::any_of(held_, [](const Linear& expert) { return !expert.adapters_.empty(); });
}

bool groups_on_device(const Pass& pass, const GroupedLinear& layer) {
  const Parameter* stack = layer.plain_stack();
  return stack != nullptr && pass.kernels.experts().groups_on_device(stack->value);
}

Tensor GroupedWork::multiply(const Tensor& x, const Tensor& matrices) const {
  return pass_.kernels.experts().grouped_product(whole(x), matrices, rows_.groups).narrow(0, 0, x.size(0));
}

Tensor GroupedWork::forward(const Tensor& x, const Tensor& place, int pieces) const {
  if (rows_.stay_on_device()) return multiply(x, layer_.plain_stack()->value.transpose(1, 2));
  LinearWork(pass_, layer_, rows_.runs, capacity_).forward(x, place, pieces);
  return place;
}

Tensor GroupedWork::input_gradient(const Saved& x, const Tensor& out_gradient, const Tensor& place) const {
  if (rows_.stay_on_device()) return multiply(out_gradient, layer_.plain_stack()->value);
  Tensor result = place.narrow(0, 0, out_gradient.size(0));
  LinearWork(pass_, layer_, rows_.runs, capacity_)
      .pass_back({.x = layer_.has_adapters() ? x() : Tensor(), .out_gradient = out_gradient, .x_gradient = result});
  return result;
}

void GroupedWork::add_gradients(const Saved& x, const Tensor& out_gradient) const {
  const Tensor inputs = layer_.trains_a_weight() ? x() : Tensor();
  if (!rows_.stay_on_device())
    return LinearWork(pass_, layer_, rows_.runs, capacity_)
        .add_or_defer_weight_gradients(inputs, out_gradient, /*may_defer=*/false);
  const Tensor& sums = layer_.plain_stack()->gradient;
  if (!sums.defined()) return;
  const ExpertKernels& kernels = pass_.kernels.experts();
  kernels.add_groups(kernels.grouped_product(whole(out_gradient).t(), whole(inputs), rows_.groups), rows_.groups, sums);
}

}  // namespace keel
