#include <ATen/ops/empty.h>

#include "base/error.h"
#include "kernels/autograd.h"
#include "nn/architecture/split_dimension.h"
#include "nn/layers.h"
#include "nn/moe/expert_parallel.h"
#include "nn/moe/router.h"
#include "nn/rank_builder.h"
#include "nn/tensor_parallel.h"

namespace keel {

struct SharedExpert {
  SharedExpert(ModelBuilder& builder, const SharedExpertSpec& spec, std::int64_t hidden)
      : activation(spec.mlp.activation),
        output(builder, spec.mlp.output, spec.mlp.width, hidden, builder.share(spec.mlp.width)) {
    const Share share = builder.share(spec.mlp.width);
    inputs.push_back(MergedLinear(
        builder, hidden,
        {{spec.mlp.activated, spec.mlp.width, share}, {spec.mlp.multiplier.value(), spec.mlp.width, share}}));
    if (spec.gate) inputs.emplace_back(builder, *spec.gate, LinearShape{hidden, 1});
  }

  /// This tensor rank's terms.
  Tensor operator()(const Pass& pass, const Features& x) const {
    const Tensors wide = ops::project(pass, x, inputs);
    const Tensor out = ops::project_alone(pass, ops::activate_gated(pass, activation, wide[0]), {output})[0];
    return wide.size() > 1 ? ops::gate_rows(pass, out, wide[1]) : out;
  }

  Activation activation;
  std::vector<Linear> inputs;  // the MLP's, and then any gate
  JoiningLinear output;
};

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

}  // namespace

MixtureOfExperts::MixtureOfExperts(ModelBuilder& builder, const RouterSpec& router, const FeedForwardSpec& expert,
                                   std::int64_t hidden, const std::optional<SharedExpertSpec>& shared)
    : router_(std::make_shared<const Router>(builder, router, hidden)),
      held_(std::make_shared<const HeldExperts>(declare_experts(builder, expert, router.experts, hidden))),
      shared_(shared ? std::make_shared<const SharedExpert>(builder, *shared, hidden) : nullptr) {}

BranchTraits MixtureOfExperts::traits(const RouterSpec& router, const FeedForwardSpec& expert, std::int64_t hidden,
                                      const std::optional<SharedExpertSpec>& shared) {
  BranchTraits traits = FeedForward::traits(expert, hidden);
  traits.cost *= static_cast<double>(router.top);
  traits.splits.push_back(expert_split(router.experts));
  if (shared) {
    traits.cost += FeedForward::traits(shared->mlp, hidden).cost;
    traits.splits.push_back(feed_forward_split(shared->mlp.width));
  }
  return traits;
}

Tensor MixtureOfExperts::operator()(const Pass& pass, const Features& features) const {
  const Features x = ops::enter_split(pass, features);
  if (!shared_) return ops::leave_split(pass, run_experts(pass, x, Tensor()));
  const auto [for_routed, for_shared] = ops::fork(pass, x);
  const Tensor routed = run_experts(pass, for_routed, Tensor());
  return ops::leave_split(pass, ops::add(pass, routed, (*shared_)(pass, for_shared)));
}

Tensor MixtureOfExperts::operator()(const Pass& pass, const Features& features, const Features& for_router) const {
  const Features x = ops::enter_split(pass, features);
  return ops::leave_split(pass, run_experts(pass, x, ops::enter_split(pass, for_router)));
}

Tensor MixtureOfExperts::run_experts(const Pass& pass, const Features& x, const Features& for_router) const {
  const bool saves = at::GradMode::is_enabled();
  const bool routes_apart = for_router.tensor.defined();
  Operation operation({x.tensor, for_router.tensor});
  const Routing routing = router_->route(pass, routes_apart ? for_router.tensor : x.tensor);
  const Tensor out = pass.new_like(x.tensor);
  std::function<void(const ExpertBackward&)> pass_back;
  if (pass.mesh.experts().size() > 1) {
    ExpertParallelWork work(pass, *held_, routing.routes, saves);
    work.run(x.tensor, out);
    pass_back = std::bind_front(&ExpertParallelWork::pass_back, std::move(work));
  } else {
    ExpertWork work(pass, *held_, {pass.batch.capacity, pass.batch.capacity, router_->top()}, saves);
    work.sort(routing.routes, pass.batch.rows);
    work.run(x.tensor, out);
    pass_back = std::bind_front(&ExpertWork::pass_back, std::move(work));
  }

  Backward backward = [this, &pass, routing, pass_back = std::move(pass_back), saved = x.save(),
                       saved_for_router = routes_apart ? for_router.save() : nullptr](const Tensors& gradients) {
    const Tensor input = saved();
    const ExpertBackward own{
        .x = [&input] { return Tensor(input); },
        .out_gradient = gradients[0],
        .x_gradient = pass.new_like(input),
        .weight_gradients = at::empty({pass.batch.capacity, router_->top()}, routing.routes.options())};
    pass_back(own);
    const Tensor of_router_input = saved_for_router ? pass.new_like(input).zero_() : own.x_gradient;
    router_->pass_back(pass, routing, own.weight_gradients, saved_for_router ? saved_for_router() : input,
                       of_router_input);
    return Tensors{own.x_gradient, of_router_input};
  };
  return operation.finish({out}, std::move(backward))[0];
}

}  // namespace keel
