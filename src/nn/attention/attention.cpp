#include "kernels/autograd.h"
#include "nn/architecture/split_dimension.h"
#include "nn/attention/rotary.h"
#include "nn/layers.h"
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

Tensor by_head(std::int64_t head_size, const Tensor& x) {
  return x.view({x.size(0), x.size(1) / head_size, head_size});
}

QueryKeyValue by_head(std::int64_t head_size, const Tensor& query, const Tensor& key, const Tensor& value) {
  return {by_head(head_size, query), by_head(head_size, key), by_head(head_size, value)};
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
  const Tensor projected = inputs_(pass, ops::enter_split(pass, x));
  return output_(pass, attend(pass, projected));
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
  if (rotary_) rotary_->turn(pass, gradient, /*inverse=*/true);
  if (!norm) return;
  const Tensor heads = by_head(head_size_, gradient);
  pass.kernels.norm_backward(norm->values(), prepared.norm_input, prepared.norm_statistics, heads, {},
                             norm->gradients(heads));
}

Tensor SelfAttention::attend(const Pass& pass, const Tensor& projected) const {
  Operation operation({projected});
  Attention settings = settings_;
  settings.segments = pass.batch.segments;
  settings.dropout.row_keys = pass.batch.dropout_keys;
  if (pass.purpose != Purpose::train) settings.dropout.rate = 0;

  const std::array parts = parts_of(projected.detach());
  const Prepared query = prepare(pass, parts[0], query_norm_);
  Prepared key = prepare(pass, parts[1], key_norm_);
  Tensor value = parts[2];
  if (cache_) cache_->extend(pass, key.values, value);
  // Only this context rank's keys and values are saved. The backward pass gathers them again.
  const auto gather = [this, &pass, query, key, value] {
    const Tensor all_keys = ops::keys_of_context(pass, key.values);
    return by_head(head_size_, query.values, all_keys, ops::keys_of_context(pass, value));
  };
  const QueryKeyValue heads = gather();
  const Tensor out = pass.new_like(query.values);
  const Tensor log_sum = pass.new_rows(out.size(0), heads.query.size(1), at::kFloat);
  pass.kernels.attend(settings, heads, by_head(head_size_, out), log_sum);

  return operation.finish({out}, [this, &pass, settings, query, key, gather, out, log_sum](const Tensors& gradients) {
    const Tensor joined = pass.new_rows(out.size(0), inputs_.outputs());
    const auto [of_query, of_key, of_value] = parts_of(joined);
    const std::int64_t contexts = pass.mesh.context().size();
    const auto of_all = [&](const Tensor& own) {
      return contexts == 1 ? own : pass.new_rows(own.size(0) * contexts, own.size(1));
    };
    const Tensor of_keys = of_all(of_key);
    const Tensor of_values = of_all(of_value);
    pass.kernels.attend_backward(settings, gather(), by_head(head_size_, out), log_sum,
                                 by_head(head_size_, gradients[0]), by_head(head_size_, of_query, of_keys, of_values));
    if (contexts > 1) {
      of_key.copy_(ops::own_gradient_of_context(pass, of_keys));
      of_value.copy_(ops::own_gradient_of_context(pass, of_values));
    }
    pass_back(pass, query, query_norm_, of_query);
    pass_back(pass, key, key_norm_, of_key);
    return Tensors{joined};
  })[0];
}

}  // namespace keel
