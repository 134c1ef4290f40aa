#include "nn/moe/router.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/index_select.h>
#include <ATen/ops/zeros.h>

#include <numeric>

#include "kernels/autograd.h"
#include "nn/linear/linear_work.h"

namespace keel {
namespace {

Tensor row_sums(const Tensor& x) { return x.sum(1, /*keepdim=*/true); }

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
  const Tensor logits = at::zeros({batch.capacity, spec_.experts}, pass.options.dtype(at::kFloat));
  LinearWork(pass, linear_, batch.capacity, batch.dropout_keys).forward(x, logits.narrow(0, 0, batch.rows));
  const Tensor probabilities = logits.softmax(1);
  const Tensor likeliest = std::get<1>(probabilities.topk(spec_.top, 1));
  const Tensor choices =
      likeliest.clone().masked_fill_(batch.sample_of_row.eq(batch.samples).unsqueeze(1), spec_.experts);
  const Tensor slope = pass.purpose == Purpose::train ? find_balance_slope(pass, choices, probabilities) : Tensor();
  return {choices, weigh(probabilities, likeliest), {logits, slope, likeliest}};
}

Tensor Router::weigh(const Tensor& probabilities, const Tensor& likeliest) const {
  const Tensor chosen = probabilities.gather(1, likeliest);
  return spec_.normalises ? chosen.div(row_sums(chosen)) : chosen;
}

Tensor Router::find_balance_slope(const Pass& pass, const Tensor& choices, const Tensor& probabilities) const {
  const MicroBatch& batch = pass.batch;
  const at::TensorOptions reals = pass.options.dtype(at::kFloat);
  // The last row and column take what has no token. There is memory for a sample in every row.
  const std::int64_t columns = spec_.experts + 1;
  const Tensor table = at::zeros({batch.capacity * pass.mesh.context().size() + 1, columns}, reals);
  const Tensor cells = choices.add(batch.sample_of_row.unsqueeze(1), columns).view(-1);
  table.view(-1).scatter_add_(0, cells, at::empty({cells.size(0)}, reals).fill_(1));
  const Tensor used = table.narrow(0, 0, batch.samples + 1);
  const Tensor counts = used.narrow(1, 0, spec_.experts);  // [samples + 1, experts]

  const bool reports = loads_.is_wanted(pass) && pass.mesh.here().tensor == 0;
  if (reports) loads_.add(pass, counts.sum(0));
  pass.mesh.context().all_reduce({used}).wait();
  Tensor slope = at::index_select(table, 0, batch.sample_of_row).narrow(1, 0, spec_.experts);
  // With n tokens, f = count / (top * n) and p = sum / n.
  slope.div_(row_sums(slope).clamp_min_(1).pow_(2).div_(spec_.experts * spec_.top));
  if (reports) balance_losses_.add(pass, slope.mul(probabilities).sum());
  return slope;
}

Tensor Router::logit_gradient(const Pass& pass, const Routing::Saved& saved, const Tensor& weight_gradients) const {
  const Tensor probability_gradients =
      saved.balance_slope.mul(spec_.balance_loss * pass.loss.sample_scale / pass.mesh.layout().tensor);
  // The graph is made only now, so that a layer keeps no more than its logits until then.
  const at::AutoGradMode recording(true);
  const Tensor logits = saved.logits.detach().requires_grad_();
  const Tensor probabilities = logits.softmax(1);
  run_backward({weigh(probabilities, saved.likeliest), probabilities}, {weight_gradients, probability_gradients});
  return logits.grad();
}

void Router::pass_back(const Pass& pass, const Routing::Saved& saved, const Tensor& weight_gradients, const Tensor& x,
                       const Tensor& x_gradient) const {
  const Tensor gradient = logit_gradient(pass, saved, weight_gradients).to(x.scalar_type()).narrow(0, 0, x.size(0));
  LinearWork(pass, linear_, pass.batch.capacity, pass.batch.dropout_keys)
      .backward({.x = x, .out_gradient = gradient, .x_gradient = x_gradient, .accumulates = true});
}

}  // namespace keel
