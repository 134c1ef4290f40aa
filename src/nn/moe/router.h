#pragma once

#include "nn/layers.h"

namespace keel {

/// Where a micro-batch's tokens go. Each tensor has the rows of a full micro-batch.
struct Routing {
  /// For the backward pass.
  struct Saved {
    Tensor logits;         ///< [capacity, experts] fp32
    Tensor balance_slope;  ///< Like those, in training: the derivative of the balance losses by the probabilities.
    Tensor likeliest;      ///< Like `choices`, but with experts in every row.
  };

  Tensor choices;  ///< [capacity, top] int64; the number of experts in a row with no token
  Tensor weights;  ///< [capacity, top] fp32
  Saved saved;
};

/// Sends each token to its likeliest experts, in fp32. A sample's balance loss is experts * sum(f * p), where f is an
/// expert's share of the sample's choices and p its mean probability. It is 1 when the load is even.
class Router {
 public:
  Router(ModelBuilder& builder, const RouterSpec& spec, std::int64_t hidden);

  Routing route(const Pass& pass, const Tensor& x) const;
  /// Adds to `x_gradient` and to the router's own. Like `weight_gradients`, they are one tensor rank's terms.
  void pass_back(const Pass& pass, const Routing::Saved& saved, const Tensor& weight_gradients, const Tensor& x,
                 const Tensor& x_gradient) const;

  std::int64_t experts() const { return spec_.experts; }
  std::int64_t top() const { return spec_.top; }

 private:
  /// The weights of the `likeliest` experts. Autograd differentiates it.
  Tensor weigh(const Tensor& probabilities, const Tensor& likeliest) const;
  Tensor logit_gradient(const Pass& pass, const Routing::Saved& saved, const Tensor& weight_gradients) const;
  Tensor find_balance_slope(const Pass& pass, const Tensor& choices, const Tensor& probabilities) const;

  RouterSpec spec_;
  Linear linear_;
  Statistic loads_;
  Statistic balance_losses_;
};

}  // namespace keel
