#include <ATen/ops/empty.h>

#include "base/error.h"
#include "kernels/autograd.h"
#include "nn/architecture/split_dimension.h"
#include "nn/layers.h"
#include "nn/moe/expert_work.h"
#include "nn/moe/router.h"
#include "nn/moe/token_exchange.h"
#include "nn/rank_builder.h"
#include "nn/tensor_parallel.h"

namespace keel {
namespace {

HeldExperts declare_experts(ModelBuilder& builder, const FeedForwardSpec& spec, std::int64_t count,
                            std::int64_t hidden) {
  if (!spec.multiplier)
    throw bad_input("the experts `{}` must be gated. Give their spec a multiplier.", spec.output.name);
  const Share share = builder.share(spec.width);
  const LinearShape widening{hidden, spec.width, LinearSplit::column, share};
  return {rank_builder(builder).held_experts(count), count, spec.activation,
          GroupedLinear(builder, {spec.activated, *spec.multiplier}, widening, count),
          GroupedLinear(builder, {spec.output}, {spec.width, hidden, LinearSplit::row, share}, count)};
}

/// Runs the experts of all the group's ranks on this rank's tokens. Round 0 comes last, so it is the one that is saved.
void run_across_ranks(const TokenExchange& exchange, ExpertWork& work, const Tensor& routes, const Tensor& x,
                      const Tensor& out) {
  const TokenExchange::Buffers choices = exchange.buffers_for(routes);
  const TokenExchange::Buffers tokens = exchange.buffers_for(x);
  const TokenExchange::Buffers results{tokens.own, at::empty(tokens.arrived.sizes(), x.options())};
  exchange.permute(routes, choices);
  exchange.permute(x, tokens);
  for (std::int64_t round = exchange.rounds() - 1; round >= 0; --round) {
    // The choices are sorted, and the host learns their counts, while the tokens travel.
    Pending of_choices = exchange.dispatch(round, choices);
    Pending of_tokens = exchange.dispatch(round, tokens);
    of_choices.wait();
    work.sort(choices.arrived, exchange.arrivals(round));
    of_tokens.wait();
    work.run(tokens.arrived, results.arrived);
    exchange.give_back(round, results).wait();
  }
  exchange.combine(results, out);
}

/// The tokens travel again, which saves keeping them. They come while down_proj's gradients are computed, and their own
/// gradients leave while those of gate_proj and up_proj are.
void pass_back_across_ranks(const TokenExchange& exchange, ExpertWork& work, const Tensor& routes,
                            const ExpertBackward& own) {
  const TokenExchange::Buffers choices = exchange.buffers_for(routes);
  const TokenExchange::Buffers tokens = exchange.buffers_for(own.out_gradient);
  const TokenExchange::Buffers gradients = exchange.buffers_for(own.out_gradient);
  const TokenExchange::Buffers results{gradients.own, at::empty(tokens.arrived.sizes(), tokens.arrived.options())};
  const TokenExchange::Buffers of_weights = exchange.buffers_for(own.weight_gradients);
  if (exchange.rounds() > 1) exchange.permute(routes, choices);
  exchange.permute(own.out_gradient, gradients);
  for (std::int64_t round = 0; round < exchange.rounds(); ++round) {
    if (round > 0) {
      exchange.dispatch(round, choices).wait();
      work.sort(choices.arrived, exchange.arrivals(round));
    }
    Pending of_gradients = exchange.dispatch(round, gradients);
    if (round == 0) exchange.permute(own.x(), tokens);
    Pending of_tokens = exchange.dispatch(round, tokens);
    of_gradients.wait();
    const auto arrived_tokens = [&] {
      of_tokens.wait();
      return tokens.arrived;
    };
    Pending leaving;
    const auto give_back = [&] {
      of_tokens.wait();
      leaving = exchange.give_back(round, results).then(exchange.give_back(round, of_weights));
    };
    work.pass_back({arrived_tokens, gradients.arrived, results.arrived, of_weights.arrived, give_back});
    leaving.wait();
  }
  exchange.combine(results, own.x_gradient);
  exchange.combine(of_weights, own.weight_gradients);
}

}  // namespace

MixtureOfExperts::MixtureOfExperts(ModelBuilder& builder, const RouterSpec& router, const FeedForwardSpec& expert,
                                   std::int64_t hidden)
    : router_(std::make_shared<const Router>(builder, router, hidden)),
      held_(std::make_shared<const HeldExperts>(declare_experts(builder, expert, router.experts, hidden))) {}

BranchTraits MixtureOfExperts::traits(const RouterSpec& router, const FeedForwardSpec& expert, std::int64_t hidden) {
  BranchTraits traits = FeedForward::traits(expert, hidden);
  traits.cost *= static_cast<double>(router.top);
  traits.splits.push_back(expert_split(router.experts));
  return traits;
}

Tensor MixtureOfExperts::operator()(const Pass& pass, const Features& features) const {
  const Features x = ops::enter_split(pass, features);
  const bool saves = at::GradMode::is_enabled();
  Operation operation({x.tensor});
  const Routing routing = router_->route(pass, x.tensor);
  std::optional<TokenExchange> exchange;
  if (pass.mesh.experts().size() > 1) exchange.emplace(pass, routing.routes, held_->all);
  ExpertWork work(pass, *held_, exchange ? exchange->capacity() : pass.batch.capacity, router_->top(), saves);
  const Tensor out = pass.new_like(x.tensor);
  if (exchange) {
    run_across_ranks(*exchange, work, routing.routes, x.tensor, out);
  } else {
    work.sort(routing.routes, pass.batch.rows);
    work.run(x.tensor, out);
  }

  Backward backward = [this, &pass, routing, exchange, work = std::move(work),
                       saved = x.save()](const Tensors& gradients) mutable {
    const Tensor input = saved();
    const ExpertBackward own{
        .x = [&input] { return Tensor(input); },
        .out_gradient = gradients[0],
        .x_gradient = pass.new_like(input),
        .weight_gradients = at::empty({pass.batch.capacity, router_->top()}, routing.routes.options())};
    exchange ? pass_back_across_ranks(*exchange, work, routing.routes, own) : work.pass_back(own);
    router_->pass_back(pass, routing, own.weight_gradients, input, own.x_gradient);
    return Tensors{own.x_gradient};
  };
  return ops::leave_split(pass, operation.finish({out}, std::move(backward))[0]);
}

}  // namespace keel
