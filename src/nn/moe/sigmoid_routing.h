#pragma once

#include "kernels/expert_kernels.h"
#include "nn/layers.h"

// ExpertKernels::route() and route_backward() for a SigmoidRouting. The probabilities of the auxiliary loss are the
// scores over their sum.
namespace keel {

void route_by_sigmoid(const SigmoidRouting& rule, const Tensor& bias, const RouteTensors& tensors);
void pass_back_sigmoid(const SigmoidRouting& rule, const Tensor& logits, const Tensor& routes, bool normalises,
                       const RouteGradients& gradients);

}  // namespace keel
