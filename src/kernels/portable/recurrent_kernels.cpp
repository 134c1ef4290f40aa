#include "kernels/recurrent_kernels.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include <cmath>
#include <ranges>

namespace keel {
namespace {

/// The rows whose effects on each other are one triangular system.
constexpr std::int64_t delta_chunk = 64;
/// The most rows that are batched, which bounds the workspace.
constexpr std::int64_t delta_span = 32 * delta_chunk;

/// What the tap that looks `back` rows back sees, for the rows from that one on.
Tensor earlier_rows(const Convolution& convolution, const Tensor& x, std::int64_t back) {
  const Range rows{back, x.size(0)};
  return rows_in(x, {0, rows.size()}).masked_fill(rows_in(convolution.documents.places, rows).lt(back).unsqueeze(1), 0);
}

std::int64_t reach_of(const Convolution& convolution) {
  return std::min(convolution.weight.size(1), convolution.x.size(0));
}

Tensor tap_of(const Tensor& weight, std::int64_t back) { return weight.select(1, weight.size(1) - 1 - back); }

Tensor convolved(const Convolution& convolution, const Tensor& x) {
  const Tensor weight = convolution.weight.to(at::kFloat);
  Tensor sums = x.mul(tap_of(weight, 0));
  for (std::int64_t back = 1; back < reach_of(convolution); ++back)
    rows_in(sums, {back, x.size(0)}).addcmul_(earlier_rows(convolution, x, back), tap_of(weight, back));
  return sums;
}

Tensor with_unit_length(const Tensor& x) {
  return x.mul(x.mul(x).sum(-1, /*keepdim=*/true).add(DeltaRule::eps).rsqrt());
}

/// The chunked form of the rule on a span of the rows. Chunks are cut without regard to documents, so that no shape
/// depends on those: a boundary acts as a decay to zero. Autograd differentiates it.
class DeltaSpan {
 public:
  DeltaSpan(const DeltaRule& rule, Range rows, bool is_tracked)
      : rows_(rows),
        chunks_(divide_up(rows.size(), delta_chunk)),
        heads_(rule.inputs.value.size(1)),
        steps_(at::arange(delta_chunk, rule.documents.places.options())),
        places_(at::zeros({chunks_ * delta_chunk}, steps_.options())) {
    // The rows that fill the last chunk go on with its document, and leave the state as it is.
    rows_in(places_.fill_(delta_span), {0, rows.size()}).copy_(rows_in(rule.documents.places, rows));
    const auto& [query, key, value, log_decay, beta] = rule.inputs;
    for (const Tensor& x : {query, key, value, log_decay.unsqueeze(2), beta.unsqueeze(2)})
      leaves_.push_back(in_chunks(x).requires_grad_(is_tracked));
  }

  /// From [all rows, heads, width] to fp32 [chunks, heads, delta_chunk, width].
  Tensor in_chunks(const Tensor& x) const {
    const Tensor padded = at::zeros({chunks_ * delta_chunk, x.size(1), x.size(2)}, x.options().dtype(at::kFloat));
    rows_in(padded, {0, rows_.size()}).copy_(rows_in(x, rows_));
    return padded.view({chunks_, delta_chunk, x.size(1), x.size(2)}).transpose(1, 2).contiguous();
  }

  void write(const Tensor& chunked, const Tensor& all) const {
    rows_in(all, rows_).copy_(rows_in(chunked.transpose(1, 2).flatten(0, 1), {0, rows_.size()}));
  }

  void write_gradients(const DeltaInputs& gradients) const {
    const auto& [query, key, value, log_decay, beta] = gradients;
    for (int place = 0; const Tensor& x : {query, key, value, log_decay.unsqueeze(2), beta.unsqueeze(2)})
      write(leaves_[place++].grad(), x);
  }

  /// Returns the outputs in chunks, and moves `state` [heads, key_size, value_size] to the span's end.
  Tensor run(Tensor& state) const {
    const Tensor query = for_each_head(with_unit_length(leaves_[0]).div(std::sqrt(leaves_[0].size(3))));
    const Tensor key = for_each_head(with_unit_length(leaves_[1]));
    const Tensor& beta = leaves_[4];
    const Tensor places = places_.view({chunks_, 1, delta_chunk, 1});
    const Tensor distance = steps_.unsqueeze(1).sub(steps_);
    const Tensor is_hidden = distance.gt(places).logical_or_(distance.lt(0));
    // Summed within the document alone, so that another's decays cost it no digits.
    const Tensor log_kept = leaves_[3].transpose(2, 3).masked_fill(is_hidden, 0).sum(3, /*keepdim=*/true);
    const Tensor between = log_kept.sub(log_kept.transpose(2, 3)).masked_fill(is_hidden, -HUGE_VALF).exp();
    const Tensor kept = log_kept.exp().masked_fill(places.le(steps_.unsqueeze(1)), 0);

    const Tensor solved = inverted(key.mul(beta).matmul(key.transpose(2, 3)).mul(between));
    const Tensor fresh = solved.matmul(leaves_[2].mul(beta));
    const Tensor erased = solved.matmul(key.mul(beta.mul(kept)));
    const Tensor lasting = key.transpose(2, 3).mul(between.narrow(2, delta_chunk - 1, 1));
    const Tensor carried = identity(key.size(3)).mul(kept.narrow(2, delta_chunk - 1, 1)).sub(lasting.matmul(erased));
    const Tensor starts = scan(carried, lasting.matmul(fresh), state);

    const Tensor scores = query.matmul(key.transpose(2, 3)).mul(between);
    return query.mul(kept).matmul(starts).add(scores.matmul(fresh.sub(erased.matmul(starts))));
  }

 private:
  Tensor for_each_head(const Tensor& x) const {
    return x.unsqueeze(2).expand({-1, -1, heads_ / x.size(1), -1, -1}).flatten(1, 2);
  }

  Tensor identity(std::int64_t size) const {
    const Tensor indices = at::arange(size, steps_.options());
    return indices.unsqueeze(1).eq(indices).to(at::kFloat);
  }

  /// Of the identity plus the part of `matrices` below the diagonal. Inverted blocks along the diagonal are joined in
  /// pairs, which is as stable as substitution and takes only products.
  Tensor inverted(const Tensor& matrices) const {
    const auto joining = [&](std::int64_t size) {
      const Tensor block = steps_.div(size, "trunc");
      // An odd block's rows, and the columns of the block before.
      const Tensor is_corner = block.unsqueeze(1).eq(block.add(1).masked_fill_(block.remainder(2).eq(1), -1));
      return matrices.mul(is_corner.to(at::kFloat));
    };
    Tensor inverse = identity(delta_chunk).sub(joining(1));
    for (std::int64_t size = 2; size < delta_chunk; size *= 2)
      inverse = inverse.sub(inverse.matmul(joining(size)).matmul(inverse));
    return inverse;
  }

  /// The state before each chunk, which makes it `carried` times that, plus `added`.
  static Tensor scan(const Tensor& carried, const Tensor& added, Tensor& state) {
    const std::vector<Tensor> factors = carried.unbind();
    const std::vector<Tensor> terms = added.unbind();
    std::vector<Tensor> starts(terms.size());
    for (std::size_t chunk = 0; chunk < terms.size(); ++chunk)
      starts[chunk] = std::exchange(state, terms[chunk].baddbmm(factors[chunk], state));
    return at::cat(starts).view(added.sizes());
  }

  Range rows_;
  std::int64_t chunks_;
  std::int64_t heads_;
  Tensor steps_;                // [delta_chunk] int64
  Tensor places_;               // with those of the filler
  std::vector<Tensor> leaves_;  // the inputs in chunks, in the order of DeltaInputs
};

std::vector<Range> spans_of(const DeltaRule& rule) {
  std::vector<Range> spans;
  for (std::int64_t first = 0; first < rule.inputs.value.size(0); first += delta_span)
    spans.push_back(overlap({first, first + delta_span}, {0, rule.inputs.value.size(0)}));
  return spans;
}

Tensor empty_state(const DeltaInputs& inputs) {
  return at::zeros({inputs.value.size(1), inputs.key.size(2), inputs.value.size(2)}, inputs.beta.options());
}

}  // namespace

const RecurrentKernels& Kernels::recurrent() const {
  static const RecurrentKernels portable;
  return portable;
}

void RecurrentKernels::convolve(const Convolution& convolution, const Tensor& out) const {
  make_portable_kernels()->activate(convolution.activation, convolved(convolution, convolution.x.to(at::kFloat)), {},
                                    out);
}

void RecurrentKernels::convolve_backward(const Convolution& convolution, const Tensor& gradient,
                                         const Tensor& weight_gradient) const {
  const Tensor x = convolution.x.to(at::kFloat);
  const Tensor weight = convolution.weight.to(at::kFloat);
  const Tensor inner = convolved(convolution, x);
  make_portable_kernels()->activate_backward(convolution.activation, inner, {}, gradient, inner, {});
  const Tensor sums = at::zeros(x.sizes(), x.options());
  for (std::int64_t back = 0; back < reach_of(convolution); ++back) {
    const Range later{back, x.size(0)};
    const Range earlier{0, later.size()};
    const Tensor seeing =
        rows_in(inner, later).masked_fill(rows_in(convolution.documents.places, later).lt(back).unsqueeze(1), 0);
    rows_in(sums, earlier).addcmul_(seeing, tap_of(weight, back));
    if (weight_gradient.defined()) tap_of(weight_gradient, back).add_(seeing.mul_(rows_in(x, earlier)).sum(0));
  }
  gradient.copy_(sums);
}

void RecurrentKernels::delta_rule(const DeltaRule& rule, const Tensor& out) const {
  Tensor state = rule.goes_on ? rule.state : empty_state(rule.inputs);
  for (const Range rows : spans_of(rule)) {
    const DeltaSpan span(rule, rows, /*is_tracked=*/false);
    span.write(span.run(state), out);
  }
  if (rule.state.defined()) rule.state.copy_(state);
}

void RecurrentKernels::delta_rule_backward(const DeltaRule& rule, const Tensor& out_gradient,
                                           const DeltaInputs& gradients) const {
  const std::vector<Range> spans = spans_of(rule);
  std::vector<Tensor> starts{empty_state(rule.inputs)};
  while (starts.size() < spans.size()) {
    Tensor state = starts.back();
    DeltaSpan(rule, spans[starts.size() - 1], /*is_tracked=*/false).run(state);
    starts.push_back(state);
  }
  Tensor state_gradient = empty_state(rule.inputs);
  for (const Range rows : std::views::reverse(spans)) {
    const DeltaSpan span(rule, rows, /*is_tracked=*/true);
    const Tensor start = starts.back().requires_grad_();
    starts.pop_back();
    const Tensor upstream = span.in_chunks(out_gradient);
    {
      const c10::AutoGradMode recording(true);
      Tensor end = start;
      const Tensor through_outputs = span.run(end).mul(upstream).sum();
      through_outputs.add(end.mul(state_gradient).sum()).backward();
    }
    span.write_gradients(gradients);
    state_gradient = start.grad();
  }
}

}  // namespace keel
