#include "kernels/cuda/experts/expert_trials.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <array>
#include <limits>

#include "kernels/expert_kernels.h"

namespace keel::cuda {
namespace {

/// On the host. Each row's differ by at least a sixteenth, so rounding does not change their order.
Tensor draw_logits(TrialTensors& make, std::int64_t rows, std::int64_t experts) {
  return make.draw({rows, experts}).argsort(/*stable=*/true, 1, false).to(at::kFloat).div_(16);
}

Permutation place_permutation(TrialTensors& make, std::int64_t rows, std::int64_t top, std::int64_t buckets) {
  Permutation sorted(rows, top, buckets, at::kCPU);
  for (Tensor* tensor : {&sorted.places, &sorted.sources, &sorted.weights, &sorted.counts, &sorted.ends})
    *tensor = make.place(tensor->fill_(7));
  return sorted;
}

}  // namespace

void try_routing(const Kernels& kernels, TrialTensors& make) {
  const std::int64_t rows = make.size().rows;
  const std::int64_t experts = std::min<std::int64_t>(make.size().width, 136);
  constexpr std::int64_t top = 3;
  constexpr std::int64_t samples = 4;
  for (const bool normalises : {true, false}) {
    const RouteTensors tensors{.logits = make.place(draw_logits(make, rows, experts)),
                               .sample_of_row = make.place(make.draw_integers(rows, 0, samples + 1)),
                               .samples = samples,
                               .normalises = normalises,
                               .probabilities = make.fp32({rows, experts}),
                               .routes = make.fp32({rows, 2 * top}),
                               .counts = make.place(at::zeros({samples + 1, experts}, at::kFloat))};
    kernels.experts().route(tensors);
    // Beside the experts' numbers, a wrong weight would pass for rounding.
    make.fp32({rows, top}).copy_(tensors.routes.narrow(1, top, top));
    kernels.experts().balance(tensors, make.fp32({rows, experts}), make.fp32({rows}));
    kernels.experts().route_backward(
        tensors.logits, tensors.routes, normalises,
        {make.fp32({rows, top}), make.fp32({rows, experts}), 0.7, make.normal({rows, experts})});
  }
}

void try_permutation(const Kernels& kernels, TrialTensors& make) {
  const std::int64_t rows = std::min<std::int64_t>(3 * make.size().rows + 2, 400);
  const std::int64_t width = make.size().width;
  constexpr std::int64_t top = 3;
  // For a few ranks, for the experts of one of them, and for more experts than the scan has threads.
  for (const auto& [experts, buckets] : {std::pair{12, Buckets{0, 3, 4}}, {12, {3, 1, 2}}, {600, {0, 1, 600}}}) {
    const Tensor choices =
        draw_logits(make, rows, experts).argsort(/*stable=*/true, 1, false).narrow(1, 0, top).to(at::kFloat);
    choices[0].fill_(-1);
    const Tensor routes = at::cat({choices, make.draw({rows, top})}, 1);
    routes[rows - 1].fill_(std::numeric_limits<float>::quiet_NaN());
    const Permutation sorted = place_permutation(make, rows, top, buckets.count);
    kernels.experts().sort_tokens(make.place(routes), rows - 1, buckets, sorted);

    const std::int64_t copies = sorted.sources.size(0);
    const Tensor x = make.normal({copies, width});
    kernels.experts().permute(make.normal({rows, width}), sorted.sources, make.normal(x.sizes()));
    kernels.experts().combine(x, sorted, 0, make.normal({rows, width}), /*accumulate=*/false);
    kernels.experts().combine(rows_in(x, {1, copies / 2}), sorted, 1, make.normal({rows - 1, width}), true);
  }
}

void try_weighted_activation(const Kernels& kernels, TrialTensors& make) {
  const std::int64_t rows = make.size().rows;
  for (const Activation activation : {Activation::silu, Activation::gelu, Activation::clamped_swiglu}) {
    const std::array x{make.normal({rows, 2 * make.size().width}, 3), make.fp32({rows}), make.rows()};
    kernels.experts().activate(activation, x[0], x[1], make.rows());
    kernels.experts().activate_backward(activation, x[0], x[1], x[2], make.fp32({rows}));
  }
}

/// A layer's three products, with an expert that has no rows and rows that have no expert.
void try_grouped_products(const Kernels& kernels, TrialTensors& make) {
  const std::int64_t inputs = std::min<std::int64_t>(make.size().width, 136);
  constexpr std::int64_t outputs = 40;
  const std::array<std::int64_t, 5> counts{3, make.size().rows, 0, 130, 1};
  constexpr auto experts = static_cast<std::int64_t>(counts.size());
  const Tensor ends = at::empty({experts}, at::kInt);
  std::int64_t rows = 0;
  for (std::int64_t expert = 0; expert < experts; ++expert) ends[expert].fill_(rows += counts[expert]);
  const Groups groups{make.place(ends), rows};
  const auto draw_rows = [&](std::int64_t width) {
    const Tensor unused = at::empty({9, width}, at::kFloat).fill_(std::numeric_limits<float>::quiet_NaN());
    return make.place(at::cat({make.draw({rows, width}), unused}).to(make.dtype()));
  };
  const Tensor x = draw_rows(inputs);
  const Tensor gradient = draw_rows(outputs);
  const Tensor weights = make.normal({experts, outputs, inputs});
  const auto keep = [&](const Tensor& result) { make.normal(result.sizes()).copy_(result); };
  keep(rows_in(kernels.experts().grouped_product(x, weights.transpose(1, 2), groups), {0, rows}));
  keep(rows_in(kernels.experts().grouped_product(gradient, weights, groups), {0, rows}));
  const Tensor sums = at::zeros(weights.sizes(), weights.options().dtype(at::kFloat));
  kernels.experts().add_groups(kernels.experts().grouped_product(gradient.t(), x, groups), groups, sums);
  keep(sums);
  kernels.experts().add_groups(weights, groups, make.fp32(weights.sizes()));
}

}  // namespace keel::cuda
