#include "nn/moe/router.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <numeric>

#include "config/run_config.h"
#include "nn/linear/linear_work.h"
#include "nn/moe/sigmoid_routing.h"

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

/// Moves the bias of each expert that has less than the mean load up by `rate`, and that of each with more down.
BufferRule toward_even_loads(double rate) {
  return [rate](std::span<const double> tokens, const BatchCounts& /*counts*/) {
    const double mean = std::reduce(tokens.begin(), tokens.end()) / static_cast<double>(tokens.size());
    BufferChange change;
    for (const double load : tokens)
      change.addend.push_back(static_cast<float>(load == mean ? 0 : load < mean ? rate : -rate));
    return change;
  };
}

}  // namespace

Router::Router(ModelBuilder& builder, const RouterSpec& spec, std::int64_t hidden)
    : spec_(spec),
      linear_(builder, spec.linear, {hidden, spec.experts}),
      loads_(builder.statistic(expert_loads(spec.experts))),
      balance_losses_(builder.statistic(balance_losses())) {
  spec_.balance_loss = builder.settings().balance_loss.value_or(spec.balance_loss);
  if (spec.expert_scales) expert_scales_ = builder.per_head({*spec.expert_scales, {spec.experts}, {.mean = 1}});
  if (!spec.sigmoid) return;
  const Stored bias{spec.sigmoid->bias, {spec.experts}};
  const double rate = builder.settings().router_bias_rate;
  bias_ = rate > 0 ? builder.buffer(bias, loads_, toward_even_loads(rate)) : builder.constant(bias);
}

Tensor Router::chosen_scales(const Tensor& routes) const {
  const Tensor choices = chosen_experts(routes);
  return expert_scales_->value.to(at::kFloat).index_select(0, choices.flatten()).view(choices.sizes());
}

void Router::pass_back_scales(const Routing& routing, const Tensor& weight_gradients) const {
  if (!expert_scales_->spec.is_frozen) {
    // A token's experts differ, so no two terms meet in one place, and the sum has a fixed order.
    const Tensor terms = columns_in(routing.unscaled, {spec_.top, 2 * spec_.top}).mul(weight_gradients);
    terms.masked_fill_(routing.routes.narrow(1, 0, 1).lt(0), 0);
    const Tensor by_expert = at::zeros(routing.logits.sizes(), terms.options());
    expert_scales_->gradient.add_(by_expert.scatter_(1, chosen_experts(routing.routes), terms).sum(0));
  }
  weight_gradients.mul_(chosen_scales(routing.routes));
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
  spec_.sigmoid ? route_by_sigmoid(*spec_.sigmoid, bias_->value, tensors) : pass.kernels.experts().route(tensors);
  Routing routing{tensors.routes, tensors.routes, tensors.logits,
                  trains ? find_balance_slope(pass, tensors) : Tensor()};
  if (expert_scales_ != nullptr) {
    routing.routes = tensors.routes.clone();
    columns_in(routing.routes, {spec_.top, 2 * spec_.top}).mul_(chosen_scales(tensors.routes));
  }
  return routing;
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
  if (expert_scales_ != nullptr) pass_back_scales(routing, weight_gradients);
  const RouteGradients gradients{weight_gradients, routing.balance_slope, scale, gradient};
  if (spec_.sigmoid) {
    pass_back_sigmoid(*spec_.sigmoid, routing.logits, routing.unscaled, spec_.normalises, gradients);
  } else {
    pass.kernels.experts().route_backward(routing.logits, routing.unscaled, spec_.normalises, gradients);
  }
  LinearWork(pass, linear_, pass.batch.capacity, pass.batch.dropout_keys)
      .backward(
          {.x = x, .out_gradient = gradient.narrow(0, 0, x.size(0)), .x_gradient = x_gradient, .accumulates = true});
}

}  // namespace keel
