#include "kernels/expert_kernels.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/index_select.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include "device/storage.h"

namespace keel {
namespace {

Tensor sums_of_rows(const Tensor& x) { return x.sum(1, /*keepdim=*/true); }

/// The halves of `routes`, or the gate and up projections.
Tensor left_half(const Tensor& x) { return x.narrow(1, 0, x.size(1) / 2); }
Tensor right_half(const Tensor& x) { return x.narrow(1, x.size(1) / 2, x.size(1) / 2); }

/// Autograd differentiates it.
Tensor weigh_choices(const Tensor& probabilities, const Tensor& choices, bool normalises) {
  const Tensor chosen = probabilities.gather(1, choices);
  return normalises ? chosen.div(sums_of_rows(chosen)) : chosen;
}

/// [rows, top]: each choice's bucket, or their count if it makes no copy. It is fp32, which holds any such number
/// exactly, as NPUs sort integers on their slow CPU.
Tensor buckets_of_choices(const Tensor& routes, std::int64_t rows, const Buckets& buckets) {
  const Tensor keys = left_half(routes).sub(buckets.first).div_(buckets.span, "floor");
  keys.masked_fill_(keys.lt(0), buckets.count).clamp_max_(buckets.count);
  rows_in(keys, {rows, keys.size(0)}).fill_(buckets.count);
  if (buckets.span > 1) keys.masked_fill_(keys.unsqueeze(2).eq(keys.unsqueeze(1)).tril(-1).any(2), buckets.count);
  return keys;
}

std::vector<Range> read_groups(const Groups& groups) {
  const Tensor ends = groups.ends.cpu();
  std::vector<Range> ranges(ends.numel());
  for (std::size_t i = 0; i < ranges.size(); ++i)
    ranges[i] = {i == 0 ? 0 : ranges[i - 1].end, ends.const_data_ptr<std::int32_t>()[i]};
  return ranges;
}

}  // namespace

const ExpertKernels& Kernels::experts() const {
  static const ExpertKernels portable;
  return portable;
}

Permutation::Permutation(std::int64_t rows, std::int64_t top, std::int64_t buckets, const at::TensorOptions& options)
    : places(at::empty({rows, top}, options.dtype(at::kLong))),
      sources(at::empty({rows * std::min(top, buckets)}, places.options())),
      weights(at::empty(sources.sizes(), options.dtype(at::kFloat))),
      counts(at::empty({buckets}, places.options())),
      ends(at::empty({buckets}, options.dtype(at::kInt))) {}

void write_routes(const RouteTensors& tensors, const Tensor& choices, const Tensor& weights) {
  const Tensor has_no_token = tensors.sample_of_row.eq(tensors.samples).unsqueeze(1);
  left_half(tensors.routes).copy_(choices).masked_fill_(has_no_token, -1);
  right_half(tensors.routes).copy_(weights).masked_fill_(has_no_token, 0);
  if (!tensors.counts.defined()) return;
  const Tensor cells = choices.add(tensors.sample_of_row.unsqueeze(1), tensors.logits.size(1));
  tensors.counts.view(-1).scatter_add_(0, cells.flatten(), left_half(tensors.routes).ge(0).to(at::kFloat).flatten());
}

void ExpertKernels::route(const RouteTensors& tensors) const {
  const Tensor probabilities = tensors.probabilities.copy_(tensors.logits.softmax(1));
  const Tensor choices = std::get<1>(probabilities.topk(tensors.routes.size(1) / 2, 1));
  write_routes(tensors, choices, weigh_choices(probabilities, choices, tensors.normalises));
}

void ExpertKernels::balance(const RouteTensors& routed, const Tensor& slope, const Tensor& losses) const {
  Tensor counts = slope;
  at::index_select_out(counts, routed.counts, 0, routed.sample_of_row);
  // With n tokens, f = count / (top * n) and p = sum / n.
  slope.div_(sums_of_rows(counts).clamp_min_(1).pow_(2).div_(slope.size(1) * (routed.routes.size(1) / 2)));
  losses.copy_(slope.mul(routed.probabilities).sum(1));
}

void ExpertKernels::route_backward(const Tensor& logits, const Tensor& routes, bool normalises,
                                   const RouteGradients& gradients) const {
  const Tensor choices = chosen_experts(routes);
  const Tensor upstream = at::cat({gradients.weights, gradients.slope.mul(gradients.slope_scale)}, 1);
  const Tensor leaf = logits.detach().requires_grad_();
  {
    const c10::AutoGradMode recording(true);
    const Tensor probabilities = leaf.softmax(1);
    at::cat({weigh_choices(probabilities, choices, normalises), probabilities}, 1).backward(upstream);
  }
  gradients.logits.copy_(leaf.grad()).masked_fill_(routes.narrow(1, 0, 1).lt(0), 0);
}

void ExpertKernels::sort_tokens(const Tensor& routes, std::int64_t rows, const Buckets& buckets,
                                const Permutation& sorted) const {
  const auto [keys, order] =
      buckets_of_choices(routes, rows, buckets).flatten().sort(/*stable=*/std::optional(true), 0);
  const Tensor is_absent = keys.eq(buckets.count);
  const Range copies{0, sorted.sources.size(0)};
  sorted.places.view(-1).index_copy_(0, order, at::arange(order.size(0), order.options()).masked_fill_(is_absent, -1));
  sorted.sources.copy_(rows_in(order.div(sorted.places.size(1), "trunc").masked_fill_(is_absent, -1), copies));
  sorted.weights.copy_(rows_in(right_half(routes).flatten().index_select(0, order).masked_fill_(is_absent, 0), copies));
  const Tensor counts = at::zeros({buckets.count + 1}, order.options());
  counts.scatter_add_(0, keys.to(at::kLong), at::empty(order.sizes(), order.options()).fill_(1));
  sorted.ends.copy_(sorted.counts.copy_(rows_in(counts, {0, buckets.count})).cumsum(0));
}

void ExpertKernels::permute(const Tensor& x, const Tensor& sources, const Tensor& out) const {
  Tensor result = out;
  at::index_select_out(result, x, 0, sources.clamp_min(0)).masked_fill_(sources.lt(0).unsqueeze(1), 0);
}

void ExpertKernels::combine(const Tensor& x, const Permutation& sorted, std::int64_t first, const Tensor& out,
                            bool accumulate) const {
  const Tensor sources = sorted.sources.narrow(0, first, x.size(0));
  const Tensor terms = x.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
  terms.masked_fill_(sources.lt(0).unsqueeze(1), 0);
  const Tensor sums = (accumulate ? out : out.zero_()).to(at::kFloat);
  add_rows_in_order(sums, sources.clamp_min(0), terms);
  out.copy_(sums);
}

void ExpertKernels::activate(Activation activation, const Tensor& gate_up, const Tensor& weights,
                             const Tensor& out) const {
  const Tensor both = gate_up.to(at::kFloat);
  const Tensor result = at::empty(out.sizes(), both.options());
  make_portable_kernels()->activate(activation, left_half(both), right_half(both), result);
  out.copy_(result.mul_(weights.unsqueeze(1)));
}

void ExpertKernels::activate_backward(Activation activation, const Tensor& gate_up, const Tensor& weights,
                                      const Tensor& out_gradient, const Tensor& weight_gradients) const {
  const std::unique_ptr<Kernels> portable = make_portable_kernels();
  const Tensor both = gate_up.to(at::kFloat);
  const Tensor gate = left_half(both);
  const Tensor up = right_half(both);
  const Tensor scratch = at::empty(out_gradient.sizes(), both.options());
  portable->activate(activation, gate, up, scratch);
  const Tensor upstream = out_gradient.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
  weight_gradients.copy_(scratch.mul(upstream).sum(1));
  out_gradient.copy_(scratch.mul_(weights.unsqueeze(1)));
  portable->activate_backward(activation, gate, up, upstream.mul_(weights.unsqueeze(1)), gate, up);
  gate_up.copy_(both);
}

Tensor ExpertKernels::grouped_product(const Tensor& a, const Tensor& b, const Groups& groups) const {
  const std::unique_ptr<Kernels> portable = make_portable_kernels(a.is_cpu());
  const std::vector<Range> ranges = read_groups(groups);
  Tensor out = b.dim() == 3 ? at::empty({a.size(0), b.size(2)}, a.options())
                            : at::empty({std::ssize(ranges), a.size(0), b.size(1)}, a.options());
  for (std::int64_t expert = 0; expert < std::ssize(ranges); ++expert) {
    const Range rows = ranges[expert];
    if (b.dim() == 3) {
      portable->matmul(rows_in(a, rows), b[expert], rows_in(out, rows), false);
    } else {
      portable->matmul(columns_in(a, rows), rows_in(b, rows), out[expert], false);
    }
  }
  return out;
}

void ExpertKernels::add_groups(const Tensor& terms, const Groups& groups, const Tensor& sums) const {
  const std::vector<Range> ranges = read_groups(groups);
  for (std::int64_t expert = 0; expert < std::ssize(ranges); ++expert) {
    if (!ranges[expert].empty()) sums[expert].add_(terms[expert]);
  }
}

}  // namespace keel
