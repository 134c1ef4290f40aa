#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "base/error.h"
#include "kernels/autograd.h"
#include "nn/architecture/split_dimension.h"
#include "nn/layers.h"
#include "nn/moe/expert_work.h"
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

/// The rows of all of the group, each rank's padded to the capacity.
Tensor gather_tokens(const Pass& pass, const Tensor& own) {
  Group& group = pass.mesh.experts();
  if (group.size() == 1) return own;
  const std::int64_t capacity = pass.batch.capacity;
  Tensor all = at::empty({group.size() * capacity, own.size(1)}, own.options());
  const Tensor part = all.narrow(0, group.rank() * capacity, capacity);
  part.narrow(0, 0, own.size(0)).copy_(own);
  group.all_gather({{all, part}}).wait();
  return all;
}

/// The reverse: this rank's first `rows` of the group's sum.
Tensor sum_own_tokens(const Pass& pass, const Tensor& all, std::int64_t rows) {
  Group& group = pass.mesh.experts();
  if (group.size() == 1) return all;
  Tensor own = at::empty({pass.batch.capacity, all.size(1)}, all.options());
  group.reduce_scatter({{all, own}}).wait();
  return own.resize_({rows, all.size(1)});
}

Tensor zeros_like_gathered(const Pass& pass, const Tensor& all) {
  return pass.mesh.experts().size() == 1 ? pass.new_like(all).zero_() : at::zeros(all.sizes(), all.options());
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
  const Tensor choices = gather_tokens(pass, routing.choices);
  const ExpertWork work(pass, *held_, choices, gather_tokens(pass, routing.weights), saves);
  const Tensor all = gather_tokens(pass, x.tensor);
  const Tensor sums = zeros_like_gathered(pass, all);
  work.run(all, sums);

  const auto backward = [this, &pass, routed = routing.saved, work, saved = x.save()](const Tensors& gradients) {
    const Tensor own = saved();
    const Tensor inputs = gather_tokens(pass, own);
    const Tensor input_gradients = zeros_like_gathered(pass, inputs);
    const Tensor weight_gradients = work.pass_back(inputs, gather_tokens(pass, gradients[0]), input_gradients);
    const Tensor own_gradient = sum_own_tokens(pass, input_gradients, own.size(0));
    router_->pass_back(pass, routed, sum_own_tokens(pass, weight_gradients, pass.batch.capacity), own, own_gradient);
    return Tensors{own_gradient};
  };
  return ops::leave_split(pass, operation.finish({sum_own_tokens(pass, sums, pass.batch.rows)}, backward)[0]);
}

}  // namespace keel
