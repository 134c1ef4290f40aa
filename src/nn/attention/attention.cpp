#include "kernels/autograd.h"
#include "nn/architecture/split_dimension.h"
#include "nn/attention/context_attention.h"
#include "nn/attention/rotary.h"
#include "nn/layers.h"
#include "nn/linear/split_products.h"

namespace keel {
namespace {

MergedLinear input_projections(ModelBuilder& builder, const AttentionSpec& spec, std::int64_t hidden) {
  const auto part = [&](const LinearSpec& linear, std::int64_t heads) {
    return MergedLinear::Part{linear, heads * spec.head_size, builder.share(heads, spec.head_size)};
  };
  return {
      builder, hidden, {part(spec.query, spec.heads), part(spec.key, spec.kv_heads), part(spec.value, spec.kv_heads)}};
}

std::optional<ops::NormWeights> declare_head_norm(ModelBuilder& builder, const std::optional<NormSpec>& spec,
                                                  std::int64_t head_size) {
  if (!spec) return std::nullopt;
  return ops::NormWeights{spec->kind, spec->eps, builder.per_head({spec->name + ".weight", {head_size}, {.mean = 1}})};
}

Tensor by_head(std::int64_t head_size, const Tensor& x) {
  return x.view({x.size(0), x.size(1) / head_size, head_size});
}

QueryKeyValue by_head(std::int64_t head_size, const Tensor& query, const Tensor& key, const Tensor& value) {
  return {by_head(head_size, query), by_head(head_size, key), by_head(head_size, value)};
}

/// Whether attention's backward kernel undoes RoPE. Under context parallelism its keys are also other ranks'.
bool attention_turns_back(const Pass& pass) {
  return pass.kernels.has(FastPath::turned_attention) && pass.mesh.context().size() == 1;
}

}  // namespace

KvCache::KvCache(ModelBuilder& builder, std::int64_t kv_heads, std::int64_t head_size)
    : keys_(builder.generation_state({kv_heads * head_size}, builder.share(kv_heads, head_size))),
      values_(builder.generation_state({kv_heads * head_size}, builder.share(kv_heads, head_size))) {}

void KvCache::extend(const Pass& pass, Tensor& key, Tensor& value) const {
  if (pass.purpose != Purpose::generate) return;
  key = keys_->append(pass, key);
  value = values_->append(pass, value);
}

SelfAttention::SelfAttention(ModelBuilder& builder, const AttentionSpec& spec, std::int64_t hidden)
    : head_size_(spec.head_size),
      settings_{.scale = spec.scale,
                .causal = spec.causal,
                .window = spec.window,
                .dropout = {builder.attention_dropout_rate(spec.dropout), dropout_site(spec.query.name)},
                .first_head = builder.share(spec.heads).range.begin},
      rotary_(spec.rotary),
      inputs_(input_projections(builder, spec, hidden)),
      query_norm_(declare_head_norm(builder, spec.query_norm, spec.head_size)),
      key_norm_(declare_head_norm(builder, spec.key_norm, spec.head_size)),
      output_(builder, spec.output, spec.heads * spec.head_size, hidden, builder.share(spec.heads, spec.head_size)) {
  if (spec.causal) cache_.emplace(builder, spec.kv_heads, spec.head_size);
}

BranchTraits SelfAttention::traits(const AttentionSpec& spec, std::int64_t hidden) {
  return {.name = spec.output.name,
          .cost = 2 * static_cast<double>((spec.heads + spec.kv_heads) * spec.head_size) * static_cast<double>(hidden),
          .cost_per_key = 2 * static_cast<double>(spec.heads * spec.head_size),
          .window = spec.window,
          .splits = {head_split(spec.heads), kv_head_split(spec.kv_heads)}};
}

Tensor SelfAttention::operator()(const Pass& pass, const Features& x) const {
  const Tensor projected = ops::in_token_order(pass, ops::enter_through(pass, inputs_, x));
  if (pass.mesh.context().size() > 1) return attend_over_context(pass, projected);
  return ops::leave_through(pass, output_, ops::in_piece_order(pass, attend(pass, projected)));
}

Attention SelfAttention::settings_for(const Pass& pass) const {
  Attention settings = settings_;
  settings.segments = pass.batch.segments;
  settings.dropout.row_keys = pass.batch.dropout_keys;
  if (pass.purpose != Purpose::train) settings.dropout.rate = 0;
  if (rotary_ && attention_turns_back(pass)) settings.angles = rotary_->angles(pass);
  return settings;
}

std::array<Tensor, 3> SelfAttention::parts_of(const Tensor& projected) const {
  const auto part = [&](std::size_t which) { return columns_in(projected, inputs_.columns_of(which)); };
  return {part(0), part(1), part(2)};
}

SelfAttention::Prepared SelfAttention::prepare(const Pass& pass, const Tensor& x,
                                               const std::optional<ops::NormWeights>& norm) const {
  Prepared prepared{x};
  if (norm) {
    prepared = {pass.new_like(x), by_head(head_size_, x), pass.new_rows(x.numel() / head_size_, 2, at::kFloat)};
    pass.kernels.norm(norm->values(), prepared.norm_input, {}, {}, prepared.values.view({-1, head_size_}),
                      prepared.norm_statistics);
  }
  if (rotary_) rotary_->turn(pass, prepared.values, /*inverse=*/false);
  return prepared;
}

void SelfAttention::pass_back(const Pass& pass, const Prepared& prepared, const std::optional<ops::NormWeights>& norm,
                              const Tensor& gradient) const {
  if (rotary_ && !attention_turns_back(pass)) rotary_->turn(pass, gradient, /*inverse=*/true);
  if (!norm) return;
  const Tensor heads = by_head(head_size_, gradient);
  pass.kernels.norm_backward(norm->values(), prepared.norm_input, prepared.norm_statistics, heads, {},
                             norm->gradients(heads));
}

Tensor SelfAttention::attend(const Pass& pass, const Tensor& projected) const {
  Operation operation({projected});
  const Attention settings = settings_for(pass);
  const std::array parts = parts_of(projected.detach());
  const Prepared query = prepare(pass, parts[0], query_norm_);
  Prepared key = prepare(pass, parts[1], key_norm_);
  Tensor value = parts[2];
  if (cache_) cache_->extend(pass, key.values, value);
  const QueryKeyValue heads = by_head(head_size_, query.values, key.values, value);
  const Tensor out = pass.new_like(query.values);
  const Tensor log_sum = pass.new_rows(out.size(0), heads.query.size(1), at::kFloat);
  pass.kernels.attend(settings, heads, by_head(head_size_, out), log_sum);

  return operation.finish({out}, [this, &pass, settings, query, key, heads, out, log_sum](const Tensors& gradients) {
    const Tensor joined = pass.new_rows(out.size(0), inputs_.outputs());
    const auto [of_query, of_key, of_value] = parts_of(joined);
    pass.kernels.attend_backward(settings, heads, by_head(head_size_, out), log_sum, by_head(head_size_, gradients[0]),
                                 by_head(head_size_, of_query, of_key, of_value));
    pass_back(pass, query, query_norm_, of_query);
    pass_back(pass, key, key_norm_, of_key);
    return Tensors{joined};
  })[0];
}

Tensor SelfAttention::attend_over_context(const Pass& pass, const Tensor& projected) const {
  Operation operation({projected});
  const std::array parts = parts_of(projected.detach());
  const Prepared key = prepare(pass, parts[1], key_norm_);
  const auto work = std::make_shared<ContextAttention>(pass, settings_for(pass), head_size_, key.values, parts[2]);
  work->prefetch();
  const Prepared query = prepare(pass, parts[0], query_norm_);
  const Backward backward = [this, &pass, work, query, key](const Tensors& gradients) {
    const Tensor joined = pass.new_rows(gradients[0].size(0), inputs_.outputs());
    const std::array of_parts = parts_of(joined);
    work->backward(gradients[0], of_parts, [&] { pass_back(pass, query, query_norm_, of_parts[0]); });
    pass_back(pass, key, key_norm_, of_parts[1]);
    return Tensors{joined};
  };
  const Tensor out = operation.finish({work->forward(query.values)}, backward)[0];
  Tensor result = ops::leave_through(pass, output_, ops::in_piece_order(pass, out));
  if (!pass.overlap.is_on) return result;
  // The keys and values come again while the output projection's gradients are computed.
  return Operation({result}).finish({result}, [work](const Tensors& gradients) {
    work->prefetch();
    return gradients;
  })[0];
}

}  // namespace keel
