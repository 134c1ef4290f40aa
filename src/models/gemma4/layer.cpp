#include "models/gemma4/layer.h"

#include <cmath>

#include "kernels/autograd.h"
#include "models/gemma4/per_layer_inputs.h"

namespace keel {
namespace {

ops::NormWeights layer_norm(ModelBuilder& builder, const Gemma4LayerSpec& spec, const char* name) {
  return declare_norm(builder, {spec.prefix + name, NormKind::rms, spec.plain.attention_norm.eps}, spec.plain.hidden);
}

Tensor normalised(const Pass& pass, const ops::NormWeights& norm, const Tensor& x) {
  return ops::normalise(pass, norm, x).features.tensor;
}

}  // namespace

std::vector<BranchTraits> Gemma4LayerSpec::branch_traits() const {
  std::vector all{SelfAttention::traits(attention.plain, plain.hidden),
                  FeedForward::traits(plain.feed_forward, plain.hidden)};
  if (router) all.push_back(MixtureOfExperts::traits(*router, expert, plain.hidden));
  return all;
}

Gemma4Layer::Gemma4Layer(ModelBuilder& builder, const Gemma4LayerSpec& spec)
    : attention_norm_(layer_norm(builder, spec, "input_layernorm")),
      attention_(builder, spec.attention, spec.plain.hidden),
      after_attention_(layer_norm(builder, spec, "post_attention_layernorm")),
      mlp_norm_(layer_norm(builder, spec, "pre_feedforward_layernorm")),
      mlp_(builder, spec.plain.feed_forward, spec.plain.hidden),
      after_mlp_(layer_norm(builder, spec, "post_feedforward_layernorm")),
      scalar_(builder.constant({spec.prefix + "layer_scalar", {1}, {.mean = 1}})) {
  const std::int64_t hidden = spec.plain.hidden;
  if (spec.router) {
    experts_ = Experts{
        {builder, *spec.router, spec.expert, hidden},
        {.eps = mlp_norm_.eps, .weight = builder.replicated({spec.prefix + "router.scale", {hidden}, {.mean = 1}})},
        layer_norm(builder, spec, "pre_feedforward_layernorm_2"),
        layer_norm(builder, spec, "post_feedforward_layernorm_2"),
        layer_norm(builder, spec, "post_feedforward_layernorm_1")};
  }
  if (const std::int64_t width = spec.per_layer_columns.size(); width > 0) {
    const auto linear = [&](const char* name, std::int64_t in, std::int64_t out) {
      return Linear(builder, {spec.prefix + name, false, spec.plain.feed_forward.output.deviation},
                    {in, out, LinearSplit::replicated});
    };
    per_layer_ = PerLayer{spec.per_layer_columns, spec.plain.feed_forward.activation,
                          linear("per_layer_input_gate", hidden, width), linear("per_layer_projection", width, hidden),
                          layer_norm(builder, spec, "post_per_layer_input_norm")};
  }

  LayerSpec as_plain{.hidden = hidden};
  for (const BranchTraits& branch : spec.branch_traits()) as_plain.branches.push_back({branch});
  traits_ = traits_of(as_plain);
}

Gemma4Layer::Gemma4Layer(ModelBuilder& builder, const std::vector<Gemma4LayerSpec>& layers, std::size_t number)
    : Gemma4Layer(builder, layers[number]) {
  const auto later = std::span(layers).subspan(number + 1);
  if (per_layer_ && !later.empty()) traits_.outputs[per_layer_name] = layers.back().per_layer_columns.end;
  for (const Gemma4LayerSpec& earlier : std::span(layers).first(number + 1)) {
    const SharingAttentionSpec& giver = earlier.attention;
    const auto is_of_its_kind = [&](const Gemma4LayerSpec& layer) { return layer.attention.kind == giver.kind; };
    if (giver.sharing != KeySharing::gives || std::ranges::none_of(later, is_of_its_kind)) continue;
    for (const std::string& name : giver.shared_names()) traits_.outputs[name] = giver.shared_width(builder);
  }
}

Tensor Gemma4Layer::feed_forward(const Pass& pass, ops::Normalised& x) const {
  Tensor dense = mlp_(pass, x.features);
  if (!experts_) return dense;
  x = ops::normalise(pass, experts_->router_norm, x.residual);
  const Tensor for_router = ops::scale(pass, 1 / std::sqrt(static_cast<double>(dense.size(1))), x.features.tensor);
  x = ops::normalise(pass, experts_->norm_before, x.residual);
  const Tensor sparse = normalised(pass, experts_->norm_after, experts_->mixture(pass, x.features, for_router));
  return ops::add(pass, normalised(pass, experts_->mlp_norm_after, dense), sparse);
}

Tensor Gemma4Layer::add_per_layer_input(const Pass& pass, const Tensor& residual, Tensor& all) const {
  const auto [kept, x] = ops::fork(pass, residual);
  const Tensor gate = per_layer_->gate(pass, x);
  const Features gated =
      ops::activate(pass, per_layer_->activation, gate, take_layer_input(pass, all, per_layer_->columns));
  return ops::add(pass, kept.tensor, normalised(pass, per_layer_->norm, per_layer_->output(pass, gated)));
}

Tensor Gemma4Layer::times_scalar(const Pass& pass, const Tensor& x) const {
  Operation operation({x});
  const auto apply = [this, &pass](const Tensors& inputs) {
    return Tensors{pass.new_like(inputs[0]).copy_(inputs[0]).mul_(scalar_->value.to(inputs[0].scalar_type()))};
  };
  return operation.finish(apply({x}), apply)[0];
}

Activations Gemma4Layer::forward(const Pass& pass, const Activations& inputs) const {
  Activations passing = inputs;
  ops::Normalised x = ops::normalise(pass, attention_norm_, inputs.at(hidden_name));
  x = ops::normalise(pass, mlp_norm_, x.residual,
                     normalised(pass, after_attention_, attention_(pass, x.features, passing)));
  const Tensor term = normalised(pass, after_mlp_, feed_forward(pass, x));
  Tensor hidden = ops::add(pass, x.residual, term);
  if (per_layer_) hidden = add_per_layer_input(pass, hidden, passing.at(per_layer_name));
  passing[hidden_name] = times_scalar(pass, hidden);
  std::erase_if(passing, [this](const auto& entry) { return !traits_.outputs.contains(entry.first); });
  return passing;
}

}  // namespace keel
