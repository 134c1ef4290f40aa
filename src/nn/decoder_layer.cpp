#include "nn/blocks.h"
#include "nn/layers.h"

namespace keel {

LayerSpec as_branches(const DecoderLayerSpec& spec) {
  LayerSpec layer{.hidden = spec.hidden, .unused = spec.unused};
  layer.branches.push_back(branch_of<SelfAttention>(spec.attention_norm, spec.attention, spec.hidden));
  layer.branches.push_back(spec.router
                               ? branch_of<MixtureOfExperts>(spec.feed_forward_norm, *spec.router, spec.feed_forward,
                                                             spec.hidden, spec.shared_expert)
                               : branch_of<FeedForward>(spec.feed_forward_norm, spec.feed_forward, spec.hidden));
  for (BranchSpec& branch : layer.branches) branch.dropout = spec.residual_dropout;
  return layer;
}

BlockTraits traits_of(const LayerSpec& spec) {
  BlockTraits traits{.outputs = {{hidden_name, spec.hidden}}, .is_layer = true};
  bool sees_all_keys = false;
  for (const BranchSpec& branch : spec.branches) {
    traits.cost += branch.traits.cost;
    traits.cost_per_key += branch.traits.cost_per_key;
    traits.window = std::max(traits.window, branch.traits.window);
    sees_all_keys = sees_all_keys || (branch.traits.cost_per_key > 0 && branch.traits.window == 0);
  }
  if (sees_all_keys) traits.window = 0;
  return traits;
}

DecoderLayer::DecoderLayer(ModelBuilder& builder, const LayerSpec& spec) : traits_(traits_of(spec)) {
  if (spec.branches.empty()) throw bad_input("a layer has no branches. Add one to its LayerSpec.");
  const auto norm = [&](const std::optional<NormSpec>& named) {
    return named ? std::optional(declare_norm(builder, *named, spec.hidden)) : std::nullopt;
  };
  steps_.reserve(spec.branches.size());
  for (const BranchSpec& branch : spec.branches) {
    steps_.push_back({.norm_before = norm(branch.norm_before),
                      .branch = branch.declare(builder),
                      .norm_after = norm(branch.norm_after),
                      .scale = branch.scale,
                      .dropout = builder.dropout_rate(branch.dropout),
                      .dropout_site = dropout_site(branch.traits.name)});
  }
  builder.within({.is_unused = true}, [&] {
    for (const Stored& stored : spec.unused) builder.replicated(stored);
  });
}

ops::Normalised DecoderLayer::Step::input(const Pass& pass, const Tensor& residual, const Tensor& term) const {
  if (norm_before) return ops::normalise(pass, *norm_before, residual, term);
  const Tensor sum = term.defined() ? ops::add(pass, residual, term) : residual;
  return {sum, sum};
}

Tensor DecoderLayer::Step::term(const Pass& pass, const Features& x) const {
  Tensor result = (*branch)(pass, x);
  if (norm_after) result = ops::normalise(pass, *norm_after, result).features.tensor;
  return ops::dropout(pass, dropout, dropout_site, ops::scale(pass, scale, result));
}

Activations DecoderLayer::forward(const Pass& pass, const Activations& inputs) const {
  ops::Normalised x{inputs.at(hidden_name), Tensor()};
  Tensor term;
  for (const Step& step : steps_) {
    x = step.input(pass, x.residual, std::exchange(term, Tensor()));
    term = step.term(pass, x.features);
  }
  return {{hidden_name, ops::add(pass, x.residual, term)}};
}

}  // namespace keel
