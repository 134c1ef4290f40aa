#include "nn/moe/sigmoid_routing.h"

#include <ATen/ops/empty.h>

#include <cmath>

#include "kernels/autograd.h"

namespace keel {
namespace {

Tensor over_their_sum(const Tensor& scores) { return scores.div(scores.sum(1, /*keepdim=*/true).add(1e-20)); }

Tensor weights_of(const SigmoidRouting& rule, const Tensor& scores, const Tensor& choices, bool normalises) {
  const Tensor chosen = scores.gather(1, choices);
  return (normalises ? over_their_sum(chosen) : chosen).mul(rule.scale);
}

void drop_worse_groups(const SigmoidRouting& rule, const Tensor& ranking) {
  const Tensor grouped = ranking.view({ranking.size(0), rule.groups, -1});
  const Tensor merits = std::get<0>(grouped.topk(2, 2)).sum(2);
  const Tensor is_dropped = at::empty(merits.sizes(), merits.options().dtype(at::kBool)).fill_(true);
  is_dropped.scatter_(1, std::get<1>(merits.topk(rule.top_groups, 1)), false);
  grouped.masked_fill_(is_dropped.unsqueeze(2), -HUGE_VALF);
}

}  // namespace

void route_by_sigmoid(const SigmoidRouting& rule, const Tensor& bias, const RouteTensors& tensors) {
  const Tensor scores = tensors.logits.sigmoid();
  tensors.probabilities.copy_(over_their_sum(scores));
  const Tensor ranking = scores.add(bias);
  if (rule.top_groups < rule.groups) drop_worse_groups(rule, ranking);
  const Tensor choices = std::get<1>(ranking.topk(tensors.routes.size(1) / 2, 1));
  write_routes(tensors, choices, weights_of(rule, scores, choices, tensors.normalises));
}

void pass_back_sigmoid(const SigmoidRouting& rule, const Tensor& logits, const Tensor& routes, bool normalises,
                       const RouteGradients& gradients) {
  const Tensor leaf = logits.detach().requires_grad_();
  {
    const at::AutoGradMode recording(true);
    const Tensor scores = leaf.sigmoid();
    run_backward({weights_of(rule, scores, chosen_experts(routes), normalises), over_their_sum(scores)},
                 {gradients.weights, gradients.slope.mul(gradients.slope_scale)});
  }
  gradients.logits.copy_(leaf.grad()).masked_fill_(routes.narrow(1, 0, 1).lt(0), 0);
}

}  // namespace keel
