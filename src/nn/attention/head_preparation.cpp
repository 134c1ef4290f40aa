#include "nn/attention/head_preparation.h"

#include <ATen/ops/sum.h>

namespace keel {
namespace {

Tensor in_norm_runs(const ops::NormWeights& norm, const Tensor& x) { return x.view({x.size(0), -1, norm.width()}); }

Tensor fp32_copy(const Pass& pass, const Tensor& x) { return pass.new_rows(x.size(0), x.size(1), at::kFloat).copy_(x); }

}  // namespace

HeadPreparation::HeadPreparation(ModelBuilder& builder, const AttentionSpec& spec, std::int64_t heads,
                                 const std::optional<NormSpec>& norm, std::shared_ptr<const Rotary> rotary)
    : rotary_(std::move(rotary)) {
  if (!norm) return;
  if (!spec.norms_span_heads) {
    norm_ = declare_head_norm(builder, *norm, spec.head_size);
    return;
  }
  const std::int64_t width = heads * spec.head_size;
  const Share share = builder.share(heads, spec.head_size);
  norm_ = {.eps = norm->eps, .weight = builder.split({norm->name + ".weight", {width}, {.mean = 1}}, 0, share)};
  if (share.range.size() < width) all_columns_ = width * share.copies;
}

HeadPreparation::Prepared HeadPreparation::prepare(const Pass& pass, const Tensor& x) const {
  Prepared prepared{x};
  if (all_columns_ > 0) {
    prepared = normalise_together(pass, x);
  } else if (norm_) {
    prepared = {pass.new_like(x), in_norm_runs(*norm_, x), pass.new_rows(x.numel() / norm_->width(), 2, at::kFloat)};
    pass.kernels.norm(norm_->values(pass), prepared.norm_input, {}, {}, prepared.values.view({-1, norm_->width()}),
                      prepared.norm_statistics);
  }
  if (rotary_) rotary_->turn(pass, prepared.values, /*inverse=*/false);
  return prepared;
}

void HeadPreparation::pass_back(const Pass& pass, const Prepared& prepared, const Tensor& gradient,
                                bool is_turned_back) const {
  if (rotary_ && !is_turned_back) rotary_->turn(pass, gradient, /*inverse=*/true);
  if (all_columns_ > 0) return pass_back_together(pass, prepared, gradient);
  if (!norm_) return;
  const Tensor runs = in_norm_runs(*norm_, gradient);
  pass.kernels.norm_backward(norm_->values(pass), prepared.norm_input, prepared.norm_statistics, runs, {},
                             norm_->gradients(runs));
}

Tensor HeadPreparation::mean_product(const Pass& pass, const Tensor& a, const Tensor& b) const {
  Tensor sums = pass.new_rows(a.size(0), 1, at::kFloat);
  at::sum_out(sums, fp32_copy(pass, a).mul_(b), 1, /*keepdim=*/true);
  pass.mesh.tensor().all_reduce({sums}).wait();
  return sums.mul_(1 / static_cast<double>(all_columns_));
}

HeadPreparation::Prepared HeadPreparation::normalise_together(const Pass& pass, const Tensor& x) const {
  const Tensor wide = fp32_copy(pass, x);
  const Tensor inverse_deviation = mean_product(pass, wide, wide).add_(norm_->eps).rsqrt_();
  wide.mul_(inverse_deviation).mul_(norm_->weight->value.to(at::kFloat));
  return {pass.new_like(x).copy_(wide), x, inverse_deviation};
}

void HeadPreparation::pass_back_together(const Pass& pass, const Prepared& prepared, const Tensor& gradient) const {
  const Parameter& weight = *norm_->weight;
  const Tensor unit = fp32_copy(pass, prepared.norm_input).mul_(prepared.norm_statistics);
  const Tensor upstream = fp32_copy(pass, gradient);
  if (!weight.spec.is_frozen) pass.kernels.add_column_sums(fp32_copy(pass, upstream).mul_(unit), weight.gradient);
  upstream.mul_(weight.value.to(at::kFloat));
  upstream.sub_(unit.mul_(mean_product(pass, upstream, unit)));
  gradient.copy_(upstream.mul_(prepared.norm_statistics));
}

}  // namespace keel
