#pragma once

#include "nn/moe/expert_work.h"
#include "nn/moe/router.h"

namespace keel {

/// A feed-forward layer of routed experts. The ranks of an expert group gather one another's tokens, run their own
/// experts, and sum the results back. No size of a message therefore depends on the routing.
class MixtureOfExperts : public Branch {
 public:
  /// `expert` is gated. In its names, "{}" stands for the expert's number.
  MixtureOfExperts(ModelBuilder& builder, const RouterSpec& router, const FeedForwardSpec& expert, std::int64_t hidden);
  static BranchTraits traits(const RouterSpec& router, const FeedForwardSpec& expert, std::int64_t hidden);
  Tensor operator()(const Pass& pass, const Features& features) const override;

 private:
  Router router_;
  HeldExperts held_;
};

}  // namespace keel
