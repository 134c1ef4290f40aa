#include "kernels/portable/attention.h"

#include <ATen/ops/arange.h>

#include <algorithm>
#include <limits>

#include "base/numbers.h"
#include "kernels/portable/dropout_factors.h"

namespace keel::portable {
namespace {

constexpr std::int64_t queries_per_chunk = 256;

/// Some queries of one segment, against the keys that any of them sees. Everything that it hands out is
/// fp32 and batched over key/value heads; the query heads of a group are stacked as `rows`.
class Chunk {
 public:
  Chunk(const Attention& attention, const QueryKeyValue& inputs, const AttentionSegment& segment, Range queries)
      : attention_(attention),
        segment_(segment),
        queries_(queries),
        keys_{0, segment.keys},
        heads_(inputs.query.size(1)),
        kv_heads_(inputs.key.size(1)),
        index_options_(inputs.query.options().dtype(at::kLong)) {
    if (!attention.causal) return;
    keys_.end = own_key(queries.end);
    if (attention.window > 0) keys_.begin = std::max<std::int64_t>(0, own_key(queries.begin) - attention.window + 1);
  }

  /// [queries, heads, width] to [kv_heads, rows, width].
  Tensor read_queries(const Tensor& x) const {
    return query_view(x).to(at::kFloat).reshape({kv_heads_, -1, x.size(2)});
  }

  void write_queries(const Tensor& x, const Tensor& rows) const {
    const Tensor view = query_view(x);
    view.copy_(rows.reshape(view.sizes()));
  }

  /// [keys, kv_heads, width] to a view [kv_heads, keys, width].
  Tensor key_view(const Tensor& x) const {
    return x.narrow(0, segment_.first_key + keys_.begin, keys_.size()).transpose(0, 1);
  }

  Tensor read_keys(const Tensor& x) const { return key_view(x).to(at::kFloat); }

  /// [kv_heads, rows, keys], scaled, capped and masked. The optional `cap_slopes` gets the cap's derivatives, if any.
  Tensor scores(const Tensor& query, const Tensor& key, Tensor* cap_slopes = nullptr) const {
    Tensor scores = query.bmm(key.transpose(1, 2)).mul_(attention_.scale);
    if (const double cap = attention_.soft_cap; cap > 0) {
      scores.div_(cap).tanh_();
      if (cap_slopes != nullptr) *cap_slopes = scores.square().neg_().add_(1);
      scores.mul_(cap);
    }
    if (!attention_.causal) return scores;
    const Tensor distance = indices({own_key(queries_.begin), own_key(queries_.end)}).unsqueeze(1).sub(indices(keys_));
    const Tensor hidden = distance.lt(0);
    if (attention_.window > 0) hidden.logical_or_(distance.ge(attention_.window));
    scores.view({heads_, queries_.size(), keys_.size()}).masked_fill_(hidden, -std::numeric_limits<float>::infinity());
    return scores;
  }

  /// Shaped like the scores; undefined without dropout.
  Tensor dropout() const {
    const Dropout& dropout = attention_.dropout;
    if (dropout.rate == 0) return {};
    const std::int64_t first_site = dropout.site + attention_.first_head;
    const Tensor sites = scramble(indices({first_site, first_site + heads_}).bitwise_and_(low_32_bits));
    const Tensor row_keys = dropout.row_keys.narrow(0, segment_.first_query + queries_.begin, queries_.size());
    const Tensor seeds = scramble(sites.unsqueeze(1).bitwise_xor(row_keys));
    return dropout_factors(dropout.rate, seeds.view({kv_heads_, -1, 1}), indices(keys_));
  }

 private:
  std::int64_t own_key(std::int64_t query) const { return query + segment_.keys - segment_.queries; }

  Tensor indices(Range range) const { return at::arange(range.begin, range.end, index_options_); }

  Tensor query_view(const Tensor& x) const {
    return x.narrow(0, segment_.first_query + queries_.begin, queries_.size()).transpose(0, 1);
  }

  const Attention& attention_;
  AttentionSegment segment_;
  Range queries_;  ///< Within the segment, like `keys_`.
  Range keys_;
  std::int64_t heads_;
  std::int64_t kv_heads_;
  at::TensorOptions index_options_;
};

template <typename Work>
void for_each_chunk(const Attention& attention, const QueryKeyValue& inputs, const Work& work) {
  for (const AttentionSegment& segment : attention.segments) {
    for (std::int64_t first = 0; first < segment.queries; first += queries_per_chunk) {
      work(Chunk(attention, inputs, segment, {first, std::min(segment.queries, first + queries_per_chunk)}));
    }
  }
}

Tensor times_optional(const Tensor& x, const Tensor& factors) { return factors.defined() ? x.mul(factors) : x; }

}  // namespace

void attend(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out, const Tensor& log_sum) {
  for_each_chunk(attention, inputs, [&](const Chunk& chunk) {
    const Tensor scores = chunk.scores(chunk.read_queries(inputs.query), chunk.read_keys(inputs.key));
    const Tensor log_sums = scores.logsumexp(2, /*keepdim=*/true);
    const Tensor weights = times_optional(scores.sub_(log_sums).exp_(), chunk.dropout());
    chunk.write_queries(out, weights.bmm(chunk.read_keys(inputs.value)));
    chunk.write_queries(log_sum.unsqueeze(2), log_sums);
  });
}

void attend_backward(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out, const Tensor& log_sum,
                     const Tensor& out_gradient, const QueryKeyValue& gradients) {
  // These are the gradients themselves when those are fp32.
  const Tensor key_sums = gradients.key.to(at::kFloat).zero_();
  const Tensor value_sums = gradients.value.to(at::kFloat).zero_();
  for_each_chunk(attention, inputs, [&](const Chunk& chunk) {
    const Tensor query = chunk.read_queries(inputs.query);
    const Tensor key = chunk.read_keys(inputs.key);
    const Tensor upstream = chunk.read_queries(out_gradient);
    const Tensor factors = chunk.dropout();
    Tensor cap_slopes;
    const Tensor probabilities =
        chunk.scores(query, key, &cap_slopes).sub_(chunk.read_queries(log_sum.unsqueeze(2))).exp_();
    chunk.key_view(value_sums).add_(times_optional(probabilities, factors).transpose(1, 2).bmm(upstream));

    const Tensor expected = upstream.mul(chunk.read_queries(out)).sum(2, /*keepdim=*/true);
    const Tensor score_gradient = times_optional(upstream.bmm(chunk.read_keys(inputs.value).transpose(1, 2)), factors);
    score_gradient.sub_(expected).mul_(probabilities).mul_(attention.scale);
    if (cap_slopes.defined()) score_gradient.mul_(cap_slopes);
    chunk.write_queries(gradients.query, score_gradient.bmm(key));
    chunk.key_view(key_sums).add_(score_gradient.transpose(1, 2).bmm(query));
  });
  gradients.key.copy_(key_sums);
  gradients.value.copy_(value_sums);
}

void turn_back(const Kernels& kernels, const Attention& attention, const QueryKeyValue& gradients) {
  if (!attention.angles.defined()) return;
  for (const Tensor& gradient : {gradients.query, gradients.key})
    kernels.rotary(gradient, attention.angles, /*inverse=*/true, gradient);
}

}  // namespace keel::portable
