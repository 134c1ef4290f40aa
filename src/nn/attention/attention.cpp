#include "nn/attention/attention.h"

#include "kernels/autograd.h"
#include "nn/attention/rotary.h"
#include "nn/tensor_parallel.h"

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

QueryKeyValue by_head(std::int64_t head_size, const Tensors& tensors) {
  const auto view = [&](const Tensor& x) { return x.view({x.size(0), -1, head_size}); };
  return {view(tensors[0]), view(tensors[1]), view(tensors[2])};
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
  std::vector<Tensor> projected = inputs_(pass, ops::enter_split(pass, x));
  const Tensor query = prepare(pass, std::move(projected[0]), query_norm_);
  Tensor key = prepare(pass, std::move(projected[1]), key_norm_);
  Tensor value = std::move(projected[2]);
  if (cache_) cache_->extend(pass, key, value);
  const Features all_keys = ops::gather_context(pass, key);
  const Features all_values = ops::gather_context(pass, value);
  return output_(pass, attend(pass, query, all_keys, all_values));
}

Tensor SelfAttention::prepare(const Pass& pass, Tensor x, const std::optional<ops::NormWeights>& norm) const {
  if (norm) x = ops::normalise(pass, *norm, x).features.tensor;
  return rotary_ ? rotary_->apply(pass, x) : x;
}

Tensor SelfAttention::attend(const Pass& pass, const Tensor& query, const Features& key, const Features& value) const {
  Operation operation({query, key.tensor, value.tensor});
  Attention settings = settings_;
  settings.segments = pass.batch.segments;
  settings.dropout.row_keys = pass.batch.dropout_keys;
  if (pass.purpose != Purpose::train) settings.dropout.rate = 0;

  const QueryKeyValue heads = by_head(head_size_, {query, key.tensor, value.tensor});
  const Tensor out = pass.new_like(query);
  const Tensor log_sum = pass.new_rows(query.size(0), heads.query.size(1), at::kFloat);
  pass.kernels.attend(settings, heads, out.view_as(heads.query), log_sum);

  return operation.finish({out}, [&pass, head_size = head_size_, settings, query, keys = key.save(),
                                  values = value.save(), out, log_sum](const Tensors& gradients) {
    const Tensors inputs{query, keys(), values()};
    Tensors results{pass.new_like(inputs[0]), pass.new_like(inputs[1]), pass.new_like(inputs[2])};
    const QueryKeyValue input_heads = by_head(head_size, inputs);
    pass.kernels.attend_backward(settings, input_heads, out.view_as(input_heads.query), log_sum,
                                 gradients[0].view_as(input_heads.query), by_head(head_size, results));
    return results;
  })[0];
}

}  // namespace keel
