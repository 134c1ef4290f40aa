#pragma once

#include "kernels/expert_kernels.h"
#include "nn/layers.h"

namespace keel {

/// Where a micro-batch's tokens go. Each tensor has the rows of a full micro-batch.
struct Routing {
  Tensor routes;         ///< [capacity, 2 * top], as in kernels/expert_kernels.h
  Tensor unscaled;       ///< The same before the experts' own scales, if they have any.
  Tensor logits;         ///< [capacity, experts] fp32
  Tensor balance_slope;  ///< Like those, in training: the derivative of the balance losses by the probabilities.
};

/// Sends each token to its top-k experts, in fp32. A sample's auxiliary (balance) loss is experts * sum(f * p), where f
/// is an expert's share of the sample's choices and p its mean probability. It is 1 when the load is even.
class Router {
 public:
  Router(ModelBuilder& builder, const RouterSpec& spec, std::int64_t hidden);

  Routing route(const Pass& pass, const Tensor& x) const;
  /// Adds to `x_gradient` and to the router's own, and may overwrite `weight_gradients`.
  /// Like `weight_gradients`, they are one tensor rank's terms.
  void pass_back(const Pass& pass, const Routing& routing, const Tensor& weight_gradients, const Tensor& x,
                 const Tensor& x_gradient) const;

  std::int64_t top() const { return spec_.top; }

 private:
  Tensor find_balance_slope(const Pass& pass, const RouteTensors& routed) const;
  /// [capacity, top] fp32: those of the experts that were chosen.
  Tensor chosen_scales(const Tensor& routes) const;
  void pass_back_scales(const Routing& routing, const Tensor& weight_gradients) const;

  RouterSpec spec_;
  Linear linear_;
  Statistic loads_;
  Statistic balance_losses_;
  const Parameter* bias_ = nullptr;     // with sigmoid routing
  Parameter* expert_scales_ = nullptr;  // optional
};

}  // namespace keel
