#include "nn/attention/latent_attention.h"

#include <ATen/ops/sum.h>

#include "nn/architecture/split_dimension.h"
#include "nn/linear/split_products.h"

namespace keel {
namespace {

std::int64_t key_size_of(const LatentAttentionSpec& spec) { return spec.plain_size + spec.rotary_size; }

LinearSpec projection_of(const LatentAttentionSpec& spec, const char* name, bool bias = false) {
  return {spec.prefix + name, bias, spec.deviation};
}

/// The kernels take queries, keys and values of one size.
AttentionSpec as_plain_heads(const LatentAttentionSpec& spec) {
  return {.heads = spec.heads,
          .kv_heads = spec.heads,
          .head_size = std::max(key_size_of(spec), spec.value_size),
          .scale = spec.scale,
          .dropout = spec.dropout,
          .query = projection_of(spec, "q_proj")};
}

Linear widening(ModelBuilder& builder, const LatentAttentionSpec& spec, const char* name, std::int64_t in,
                std::int64_t size) {
  return split_outputs(builder, projection_of(spec, name), in, spec.heads * size, builder.share(spec.heads, size));
}

/// [rows, heads, 2, pairs]: the first and the second of each pair.
Tensor in_pairs(const Tensor& heads, bool pairs_neighbours) {
  return pairs_neighbours ? heads.unflatten(2, {-1, 2}).transpose(2, 3) : heads.unflatten(2, {2, -1});
}

}  // namespace

LatentAttention::LatentAttention(ModelBuilder& builder, const LatentAttentionSpec& spec, std::int64_t hidden)
    : spec_(spec),
      own_heads_(builder.share(spec.heads).range.size()),
      plain_{0, spec.plain_size},
      turned_{spec.plain_size, key_size_of(spec)},
      value_{0, spec.value_size},
      query_(spec.query_rank > 0 ? widening(builder, spec, "q_b_proj", spec.query_rank, key_size_of(spec))
                                 : widening(builder, spec, "q_proj", hidden, key_size_of(spec))),
      kv_norm_(declare_norm(builder, {spec.prefix + "kv_a_layernorm", NormKind::rms, spec.eps}, spec.kv_rank)),
      key_value_(widening(builder, spec, "kv_b_proj", spec.kv_rank, spec.plain_size + spec.value_size)),
      output_(builder, projection_of(spec, "o_proj", spec.bias), spec.heads * spec.value_size, hidden,
              builder.share(spec.heads, spec.value_size)),
      heads_(builder, as_plain_heads(spec)),
      cache_(builder, spec.heads, heads_.head_size()) {
  const auto add_narrowing = [&](const char* name, std::int64_t out) {
    narrowing_.emplace_back(builder, projection_of(spec, name, spec.bias),
                            LinearShape{hidden, out, LinearSplit::replicated});
  };
  add_narrowing("kv_a_proj_with_mqa", spec.kv_rank + spec.rotary_size);
  if (spec.query_rank == 0) return;
  add_narrowing("q_a_proj", spec.query_rank);
  query_norm_ = declare_norm(builder, {spec.prefix + "q_a_layernorm", NormKind::rms, spec.eps}, spec.query_rank);
}

BranchTraits LatentAttention::traits(const LatentAttentionSpec& spec, std::int64_t hidden) {
  const std::int64_t key_size = key_size_of(spec);
  const std::int64_t weights =
      hidden * (spec.query_rank + spec.kv_rank + spec.rotary_size + spec.heads * spec.value_size) +
      spec.heads * ((spec.query_rank > 0 ? spec.query_rank : hidden) * key_size +
                    spec.kv_rank * (spec.plain_size + spec.value_size));
  return {.name = spec.prefix + "o_proj",
          .cost = static_cast<double>(weights),
          .cost_per_key = static_cast<double>(spec.heads * (key_size + spec.value_size)),
          .splits = {head_split(spec.heads)}};
}

Tensor LatentAttention::operator()(const Pass& pass, const Features& x) const {
  const auto [to_narrow, to_query] = query_norm_ ? std::array{x, x} : ops::fork(pass, x);
  const Tensors narrow = ops::project(pass, to_narrow, narrowing_);
  const auto [latent, shared_key] = ops::split_columns(pass, narrow[0], spec_.kv_rank);
  const auto widen = [&](const Linear& layer, const Features& input) {
    return ops::in_token_order(pass, ops::enter_through(pass, layer, input));
  };
  const Tensor query = widen(query_, query_norm_ ? ops::normalise(pass, *query_norm_, narrow[1]).features : to_query);
  const Tensor key_value = widen(key_value_, ops::normalise(pass, kv_norm_, latent).features);
  const Tensor out = attend(pass, query, key_value, ops::enter_split(pass, shared_key).tensor);
  return ops::leave_through(pass, output_, ops::in_piece_order(pass, out));
}

Tensor LatentAttention::of_heads(const Tensor& x, Range columns) const {
  return x.view({x.size(0), own_heads_, -1}).narrow(2, columns.begin, columns.size());
}

Tensor LatentAttention::new_heads(const Pass& pass) const {
  return pass.new_rows(pass.batch.rows, own_heads_ * heads_.head_size()).zero_();
}

Tensor LatentAttention::turned(const Pass& pass, const Tensor& from) const {
  const Tensor result = pass.new_rows(from.size(0), from.size(1) * from.size(2));
  in_pairs(result.view(from.sizes()), false).copy_(in_pairs(from, spec_.pairs_neighbours));
  spec_.rotary->turn(pass, result, /*inverse=*/false);
  return result.view(from.sizes());
}

void LatentAttention::turn_back(const Pass& pass, const Tensor& gradient, const Tensor& into) const {
  const Tensor copy = pass.new_rows(into.size(0), into.size(1) * into.size(2));
  copy.view(into.sizes()).copy_(gradient);
  spec_.rotary->turn(pass, copy, /*inverse=*/true);
  in_pairs(into, spec_.pairs_neighbours).copy_(in_pairs(copy.view(into.sizes()), false));
}

Tensor LatentAttention::attend(const Pass& pass, const Tensor& query, const Tensor& key_value,
                               const Tensor& shared_key) const {
  Operation operation({query, key_value, shared_key});
  Tensor keys = new_heads(pass);
  Tensor values = new_heads(pass);
  of_heads(keys, plain_).copy_(of_heads(key_value, plain_));
  of_heads(keys, turned_).copy_(turned(pass, shared_key.unsqueeze(1)));
  of_heads(values, value_).copy_(of_heads(key_value, shifted(value_, plain_.end)));
  cache_.extend(pass, keys, values);
  const auto work = heads_.begin(pass, keys, values);
  const Tensor queries = new_heads(pass);
  of_heads(queries, plain_).copy_(of_heads(query, plain_));
  of_heads(queries, turned_).copy_(turned(pass, of_heads(query, turned_)));
  const Tensor padded = work->forward(queries);
  const Tensor out = pass.new_rows(pass.batch.rows, own_heads_ * value_.size());
  of_heads(out, value_).copy_(of_heads(padded, value_));
  return operation.finish(
      {out}, [this, &pass, work](const Tensors& gradients) { return pass_back(pass, *work, gradients[0]); })[0];
}

Tensors LatentAttention::pass_back(const Pass& pass, AttentionWork& work, const Tensor& gradient) const {
  const std::int64_t rows = pass.batch.rows;
  Tensor padded = new_heads(pass);
  of_heads(padded, value_).copy_(of_heads(gradient, value_));
  const std::array of{pass.new_like(padded), pass.new_like(padded), pass.new_like(padded)};
  work.backward(std::exchange(padded, Tensor()), of, [] {});

  const Tensor of_query = pass.new_rows(rows, own_heads_ * turned_.end);
  of_heads(of_query, plain_).copy_(of_heads(of[0], plain_));
  turn_back(pass, of_heads(of[0], turned_), of_heads(of_query, turned_));
  const Tensor of_key_value = pass.new_rows(rows, own_heads_ * (plain_.size() + value_.size()));
  of_heads(of_key_value, plain_).copy_(of_heads(of[1], plain_));
  of_heads(of_key_value, shifted(value_, plain_.end)).copy_(of_heads(of[2], value_));
  Tensor of_shared_key = pass.new_rows(rows, turned_.size());
  at::sum_out(of_shared_key, of_heads(of[1], turned_), 1);
  turn_back(pass, of_shared_key.unsqueeze(1), of_shared_key.unsqueeze(1));
  return {of_query, of_key_value, of_shared_key};
}

}  // namespace keel
