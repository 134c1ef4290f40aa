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

  Backward backward = [this, &pass, routing, pass_back = std::move(pass_back),
                       saved = x.save()](const Tensors& gradients) {
    const Tensor input = saved();
    const ExpertBackward own{
        .x = [&input] { return Tensor(input); },
        .out_gradient = gradients[0],
        .x_gradient = pass.new_like(input),
        .weight_gradients = at::empty({pass.batch.capacity, router_->top()}, routing.routes.options())};
    pass_back(own);
    router_->pass_back(pass, routing, own.weight_gradients, input, own.x_gradient);
    return Tensors{own.x_gradient};
  };
  return ops::leave_split(pass, operation.finish({out}, std::move(backward))[0]);
}

}  // namespace keel
