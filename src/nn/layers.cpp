#include "nn/layers.h"

#include "base/hash.h"
#include "nn/architecture/split_dimension.h"
#include "nn/linear/split_products.h"

namespace keel {
namespace {

Stored gains_of(const NormSpec& spec, std::int64_t width) {
  return {spec.name + ".weight", {width}, {.mean = spec.is_zero_centred ? 0.0 : 1.0}};
}

MergedLinear input_projections(ModelBuilder& builder, const FeedForwardSpec& spec, std::int64_t hidden) {
  const Share share = builder.share(spec.width);
  std::vector<MergedLinear::Part> parts{{spec.activated, spec.width, share}};
  if (spec.multiplier) parts.push_back({*spec.multiplier, spec.width, share});
  return {builder, hidden, parts};
}

}  // namespace

ops::NormWeights declare_norm(ModelBuilder& builder, const NormSpec& spec, std::int64_t width) {
  return {.kind = spec.kind,
          .eps = spec.eps,
          .weight = builder.replicated(gains_of(spec, width)),
          .bias = spec.kind == NormKind::layer ? builder.replicated({spec.name + ".bias", {width}}) : nullptr,
          .weight_offset = spec.is_zero_centred ? 1.0F : 0.0F};
}

ops::NormWeights declare_head_norm(ModelBuilder& builder, const NormSpec& spec, std::int64_t head_size) {
  return {.kind = spec.kind,
          .eps = spec.eps,
          .weight = builder.per_head(gains_of(spec, head_size)),
          .weight_offset = spec.is_zero_centred ? 1.0F : 0.0F};
}

FeedForward::FeedForward(ModelBuilder& builder, const FeedForwardSpec& spec, std::int64_t hidden)
    : activation_(spec.activation),
      is_gated_(spec.multiplier.has_value()),
      inputs_(input_projections(builder, spec, hidden)),
      output_(builder, spec.output, spec.width, hidden, builder.share(spec.width)) {}

BranchTraits FeedForward::traits(const FeedForwardSpec& spec, std::int64_t hidden) {
  return {.name = spec.output.name,
          .cost = (spec.multiplier ? 3 : 2) * static_cast<double>(spec.width) * static_cast<double>(hidden),
          .splits = {feed_forward_split(spec.width)}};
}

Tensor FeedForward::operator()(const Pass& pass, const Features& x) const {
  const Tensor wide = ops::enter_through(pass, inputs_, x);
  return ops::leave_through(pass, output_, activation_, wide, is_gated_);
}

std::uint32_t dropout_site(const std::string& name) { return static_cast<std::uint32_t>(hash64(name)); }

}  // namespace keel
