#include "nn/moe/router.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <numeric>

#include "nn/linear/linear_work.h"

namespace keel {
namespace {

/// Each expert's tokens. A load is a multiple of the even share.
StatisticSpec expert_loads(std::int64_t experts) {
  const auto load_of = [](auto choose) {
    return [choose](std::span<const double> tokens, const BatchCounts& /*counts*/) {
      return choose(tokens) / (std::reduce(tokens.begin(), tokens.end()) / static_cast<double>(tokens.size()));
    };
  };
  return {experts,
          {{"most_expert_load", load_of([](auto tokens) { return std::ranges::max(tokens); }), Figure::Merge::most},
           {"least_expert_load", load_of([](auto tokens) { return std::ranges::min(tokens); }), Figure::Merge::least}}};
}

StatisticSpec balance_losses() {
  const auto per_sample = [](std::span<const double> sums, const BatchCounts& counts) {
    return sums[0] / static_cast<double>(counts.samples);
  };
  return {.figures = {{"balance_loss", per_sample}}};
}

}  // namespace

Router::Router(ModelBuilder& builder, const RouterSpec& spec, std::int64_t hidden)
    : spec_(spec),
      linear_(builder, spec.linear, {hidden, spec.experts}),
      loads_(builder.statistic(expert_loads(spec.experts))),
      balance_losses_(builder.statistic(balance_losses())) {
  spec_.balance_loss = builder.settings().balance_loss.value_or(spec.balance_loss);
}

Routing Router::route(const Pass& pass, const Tensor& x) const {
  const MicroBatch& batch = pass.batch;
  const at::TensorOptions reals = pass.options.dtype(at::kFloat);
  const bool trains = pass.purpose == Purpose::train;
  const RouteTensors tensors{
      .logits = at::zeros({batch.capacity, spec_.experts}, reals),
      .sample_of_row = batch.sample_of_row,
      .samples = batch.samples,
      .normalises = spec_.normalises,
      .probabilities = at::empty({batch.capacity, spec_.experts}, reals),
      .routes = at::empty({batch.capacity, 2 * spec_.top}, reals),
      // There is memory for a sample in every row.
      .counts = trains ? at::zeros({batch.capacity * pass.mesh.context().size() + 1, spec_.experts}, reals) : Tensor()};
  LinearWork(pass, linear_, batch.capacity, batch.dropout_keys).forward(x, tensors.logits.narrow(0, 0, batch.rows));
  pass.kernels.experts().route(tensors);
  return {tensors.routes, tensors.logits, trains ? find_balance_slope(pass, tensors) : Tensor()};
}

Tensor Router::find_balance_slope(const Pass& pass, const RouteTensors& routed) const {
  const Tensor used = routed.counts.narrow(0, 0, routed.samples + 1);
  const bool reports = loads_.is_wanted(pass) && pass.mesh.here().tensor == 0;
  if (reports) loads_.add(pass, used.sum(0));
  pass.mesh.context().all_reduce({used}).wait();
  Tensor slope = at::empty(routed.logits.sizes(), routed.logits.options());
  const Tensor losses = at::empty({slope.size(0)}, slope.options());
  pass.kernels.experts().balance(routed, slope, losses);
  if (reports) balance_losses_.add(pass, losses.sum());
  return slope;
}

void Router::pass_back(const Pass& pass, const Routing& routing, const Tensor& weight_gradients, const Tensor& x,
                       const Tensor& x_gradient) const {
  const Tensor gradient = at::empty(routing.logits.sizes(), x.options());
  const double scale = spec_.balance_loss * pass.loss.sample_scale / pass.mesh.layout().tensor;
  pass.kernels.experts().route_backward(routing.logits, routing.routes, spec_.normalises,
                                        {weight_gradients, routing.balance_slope, scale, gradient});
  LinearWork(pass, linear_, pass.batch.capacity, pass.batch.dropout_keys)
      .backward(
          {.x = x, .out_gradient = gradient.narrow(0, 0, x.size(0)), .x_gradient = x_gradient, .accumulates = true});
}

}  // namespace keel
