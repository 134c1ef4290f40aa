#pragma once

#include <optional>
#include <string>

#include "nn/branch.h"
#include "nn/linear/linear.h"
#include "nn/ops.h"

// The parts from which blocks are made. A spec says what a layer is and what a checkpoint calls it; the layer
// declares its parameters from that, split over the tensor ranks.
namespace keel {

struct NormSpec {
  std::string name;
  NormKind kind = NormKind::rms;  ///< A layer norm has a bias.
  double eps = 0;
};

ops::NormWeights declare_norm(ModelBuilder& builder, const NormSpec& spec, std::int64_t width);

struct FeedForwardSpec {
  std::int64_t width = 0;
  Activation activation = Activation::silu;
  LinearSpec activated;
  std::optional<LinearSpec> multiplier;  ///< Makes it a gated layer.
  LinearSpec output;
};

/// An MLP. A tensor rank computes a share of its width.
class FeedForward : public Branch {
 public:
  FeedForward(ModelBuilder& builder, const FeedForwardSpec& spec, std::int64_t hidden);
  static BranchTraits traits(const FeedForwardSpec& spec, std::int64_t hidden);
  Tensor operator()(const Pass& pass, const Features& x) const override;

 private:
  Activation activation_;
  bool is_gated_;
  MergedLinear inputs_;
  JoiningLinear output_;
};

/// The key that sets a named place's dropout masks apart from all others.
std::uint32_t dropout_site(const std::string& name);

}  // namespace keel
