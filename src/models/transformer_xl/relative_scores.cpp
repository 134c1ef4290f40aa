#include "models/transformer_xl/relative_scores.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <cmath>
#include <limits>

#include "kernels/autograd.h"

namespace keel::ops {
namespace {

constexpr std::int64_t queries_per_band = 128;

/// Rows of the batch's tokens, and of the memory.
struct KeyRows {
  Tensor own;
  Tensor memory;
};

/// Some queries of one segment, and the keys that any of them sees. What it hands out is fp32, [heads, rows, width],
/// and has the newest row first. Query i thus has key i + d at distance d, and the products of queries and keys are
/// read by distance through a view whose rows each start one further on.
class Band {
 public:
  Band(const AttentionSegment& segment, Range queries, Range memory, std::int64_t span, std::int64_t heads)
      : queries_{segment.first_query + queries.begin, segment.first_query + queries.end}, heads_(heads) {
    const std::int64_t lead = segment.keys - segment.queries;
    const std::int64_t oldest = std::max(-memory.size(), lead + queries.begin - span + 1);
    keys_ = {segment.first_key + std::max<std::int64_t>(oldest, 0), segment.first_key + lead + queries.end};
    memory_ = {memory.end + std::min<std::int64_t>(oldest, 0), memory.end};
    distances_ = std::min(span, key_count());
  }

  Tensor read_queries(const Tensor& x) const { return by_head(rows_in(x, queries_).flip(0)); }
  void write_queries(const Tensor& x, const Tensor& rows) const { rows_in(x, queries_).copy_(by_row(rows).flip(0)); }

  Tensor read_keys(const KeyRows& x) const {
    const Tensor own = rows_in(x.own, keys_);
    return by_head((memory_.empty() ? own : at::cat({rows_in(x.memory, memory_), own})).flip(0));
  }

  void add_to_keys(const KeyRows& sums, const Tensor& rows) const {
    const Tensor in_order = by_row(rows).flip(0);
    if (!memory_.empty()) rows_in(sums.memory, memory_).add_(rows_in(in_order, {0, memory_.size()}));
    rows_in(sums.own, keys_).add_(rows_in(in_order, {memory_.size(), key_count()}));
  }

  /// A view, if `x` is fp32.
  Tensor read_distances(const Tensor& x) const { return by_head(rows_in(x, {0, distances_})); }

  /// [heads, queries, keys] to [heads, queries, distances], with `filler` where there is no key that far back.
  Tensor to_distances(const Tensor& x, double filler) const {
    const Tensor padded = at::empty(padded_shape(), x.options());
    padded.narrow(2, 0, key_count()).copy_(x);
    padded.slice(2, key_count()).fill_(filler);
    return diagonals(padded);
  }

  /// The reverse, with zeros for the keys that a query does not see.
  Tensor to_keys(const Tensor& x) const {
    const Tensor padded = at::zeros(padded_shape(), x.options());
    diagonals(padded).copy_(x);
    return padded.narrow(2, 0, key_count());
  }

  /// On a contiguous [heads, queries, distances]. The mask follows from the token, the head and the distance.
  Tensor dropped(const Pass& pass, const RelativeSettings& settings, const Tensor& x) const {
    if (settings.dropout == 0 || pass.purpose != Purpose::train) return x;
    const Tensor tokens = rows_in(pass.batch.dropout_keys, queries_).flip(0);
    const Range heads = settings.content_bias->spec.box[0];
    const Tensor keys = at::arange(heads.begin, heads.end, tokens.options()).unsqueeze(1).bitwise_xor(tokens);
    Tensor out = at::empty(x.sizes(), x.options());
    pass.kernels.dropout({settings.dropout, settings.dropout_site, keys.view(-1)}, x.view({-1, distances_}),
                         out.view({-1, distances_}));
    return out;
  }

 private:
  static Tensor by_row(const Tensor& x) { return x.transpose(0, 1).flatten(1); }
  Tensor by_head(const Tensor& x) const { return x.to(at::kFloat).view({x.size(0), heads_, -1}).transpose(0, 1); }

  std::int64_t key_count() const { return memory_.size() + keys_.size(); }
  Shape padded_shape() const { return {heads_, queries_.size(), queries_.size() + distances_ - 1}; }

  Tensor diagonals(const Tensor& padded) const {
    return padded.as_strided({heads_, queries_.size(), distances_}, {padded.stride(0), padded.size(2) + 1, 1});
  }

  Range queries_;
  Range keys_;
  Range memory_;
  std::int64_t distances_;
  std::int64_t heads_;
};

std::vector<Band> cut_into_bands(const MicroBatch& batch, const RelativeInputs& inputs, std::int64_t heads) {
  std::map<std::int64_t, Range> memory_by_first_key;
  for (std::size_t i = 0; i < inputs.memory_of_window.size(); ++i)
    memory_by_first_key[batch.windows[i].keys.begin] = inputs.memory_of_window[i];
  std::vector<Band> bands;
  for (const AttentionSegment& segment : batch.segments) {
    for (std::int64_t first = 0; first < segment.queries; first += queries_per_band) {
      bands.emplace_back(segment, Range{first, std::min(segment.queries, first + queries_per_band)},
                         memory_by_first_key[segment.first_key], inputs.by_distance.size(0), heads);
    }
  }
  return bands;
}

/// What a band's probabilities come of.
struct BandScores {
  BandScores(const Band& band, const RelativeSettings& settings, const Tensor& all_queries, const KeyRows& all_keys,
             const Tensor& by_distance)
      : keys(band.read_keys(all_keys)),
        distances(band.read_distances(by_distance)),
        scale(1 / std::sqrt(static_cast<double>(keys.size(2)))) {
    const Tensor queries = band.read_queries(all_queries);
    for_keys = queries.add(settings.content_bias->value.unsqueeze(1));
    for_distances = queries.add(settings.distance_bias->value.unsqueeze(1));
    const Tensor scores = for_distances.bmm(distances.transpose(1, 2));
    scores.add_(band.to_distances(for_keys.bmm(keys.transpose(1, 2)), -std::numeric_limits<double>::infinity()));
    probabilities = scores.mul_(scale).softmax(2);
  }

  Tensor keys;
  Tensor distances;
  double scale;
  Tensor for_keys;
  Tensor for_distances;
  Tensor probabilities;  // [heads, queries, distances]
};

/// Zeros like `x` in fp32, if it is defined.
Tensor new_sums(const Pass* pass, const Tensor& x) {
  return x.defined() ? pass->new_rows(x.size(0), x.size(1), at::kFloat).zero_() : x;
}

Tensor in_precision_of(const Pass* pass, const Tensor& sums) {
  if (!sums.defined() || pass->options.dtype() == at::kFloat) return sums;
  return pass->new_rows(sums.size(0), sums.size(1)).copy_(sums);
}

void add_bias_gradient(const Parameter& bias, const Tensor& query_gradient) {
  if (!bias.spec.is_frozen) bias.gradient.add_(query_gradient.sum(1));
}

/// In the order of the operation's inputs.
Tensors relative_gradients(const Pass& pass, const RelativeSettings& settings, const RelativeInputs& inputs,
                           const std::vector<Band>& bands, const Tensor& out_gradient) {
  const KeyRows keys{inputs.key.tensor, inputs.memory_key};
  const KeyRows values{inputs.value.tensor, inputs.memory_value};
  const Pass* memory_pass = inputs.memory_pass;
  const Tensor query_gradient = pass.new_like(inputs.query);
  const KeyRows key_sums{new_sums(&pass, keys.own), new_sums(memory_pass, keys.memory)};
  const KeyRows value_sums{new_sums(&pass, values.own), new_sums(memory_pass, values.memory)};
  const Tensor distance_sums = at::zeros(inputs.by_distance.sizes(), pass.options.dtype(at::kFloat));
  for (const Band& band : bands) {
    const BandScores scores(band, settings, inputs.query, keys, inputs.by_distance);
    const Tensor upstream = band.read_queries(out_gradient);
    band.add_to_keys(value_sums,
                     band.to_keys(band.dropped(pass, settings, scores.probabilities)).transpose(1, 2).bmm(upstream));

    const Tensor by_distance = band.dropped(
        pass, settings, band.to_distances(upstream.bmm(band.read_keys(values).transpose(1, 2)), 0).contiguous());
    by_distance.sub_(by_distance.mul(scores.probabilities).sum(2, /*keepdim=*/true));
    by_distance.mul_(scores.probabilities).mul_(scores.scale);
    const Tensor by_key = band.to_keys(by_distance);
    band.add_to_keys(key_sums, by_key.transpose(1, 2).bmm(scores.for_keys));
    band.read_distances(distance_sums).add_(by_distance.transpose(1, 2).bmm(scores.for_distances));

    const Tensor through_keys = by_key.bmm(scores.keys);
    const Tensor through_distances = by_distance.bmm(scores.distances);
    add_bias_gradient(*settings.content_bias, through_keys);
    add_bias_gradient(*settings.distance_bias, through_distances);
    band.write_queries(query_gradient, through_keys.add_(through_distances));
  }
  return {query_gradient,
          in_precision_of(&pass, key_sums.own),
          in_precision_of(&pass, value_sums.own),
          distance_sums.to(inputs.by_distance.scalar_type()),
          in_precision_of(memory_pass, key_sums.memory),
          in_precision_of(memory_pass, value_sums.memory)};
}

}  // namespace

Tensor attend_by_distance(const Pass& pass, const RelativeSettings& settings, const RelativeInputs& inputs) {
  Operation operation({inputs.query, inputs.key.tensor, inputs.value.tensor, inputs.by_distance, inputs.memory_key,
                       inputs.memory_value});
  const std::vector<Band> bands = cut_into_bands(pass.batch, inputs, settings.content_bias->spec.box[0].size());
  const Tensor out = pass.new_like(inputs.query);
  for (const Band& band : bands) {
    const BandScores scores(band, settings, inputs.query, {inputs.key.tensor, inputs.memory_key}, inputs.by_distance);
    const Tensor weights = band.to_keys(band.dropped(pass, settings, scores.probabilities));
    band.write_queries(out, weights.bmm(band.read_keys({inputs.value.tensor, inputs.memory_value})));
  }
  RelativeInputs saved = inputs;
  saved.key = saved.value = Tensor();
  return operation.finish({out}, [&pass, settings, bands, saved, keys = inputs.key.save(),
                                  values = inputs.value.save()](const Tensors& gradients) {
    RelativeInputs restored = saved;
    restored.key = keys();
    restored.value = values();
    return relative_gradients(pass, settings, restored, bands, gradients[0]);
  })[0];
}

}  // namespace keel::ops
