#include "kernels/cuda/experts/expert_back_end.h"

#include <ATen/ops/empty.h>

#include "kernels/cuda/experts/grouped_products.h"
#include "kernels/cuda/launcher.h"

namespace keel::cuda {
namespace {

/// A token's choices follow one another, and within a warp each needs no barrier.
int team_for_experts(std::int64_t experts) { return team_for(std::min<std::int64_t>(experts, warp_threads)); }

class ExpertBackEnd final : public ExpertKernels {
 public:
  ExpertBackEnd(const Gpu& gpu, Parts dropped) : gpu_(gpu), dropped_(std::move(dropped)) {}

  void route(const RouteTensors& tensors) const override {
    if (!uses(Part::routing)) return ExpertKernels::route(tensors);
    const std::int64_t rows = tensors.logits.size(0);
    const std::int64_t experts = tensors.logits.size(1);
    const std::int64_t top = tensors.routes.size(1) / 2;
    Launcher launcher(gpu_, at::kFloat);
    launcher.start(RouteKernel{.logits = launcher.floats(tensors.logits, rows * experts),
                               .sample_of_row = launcher.singles<std::int64_t>(tensors.sample_of_row, rows),
                               .probabilities = launcher.floats(tensors.probabilities, rows * experts),
                               .routes = launcher.floats(tensors.routes, rows * 2 * top),
                               .counts = launcher.floats(tensors.counts, tensors.counts.numel()),
                               .experts = experts,
                               .top = top,
                               .samples = tensors.samples,
                               .normalises = tensors.normalises},
                   experts, rows, team_for_experts(experts));
  }

  void balance(const RouteTensors& routed, const Tensor& slope, const Tensor& losses) const override {
    if (!uses(Part::routing)) return ExpertKernels::balance(routed, slope, losses);
    const std::int64_t rows = slope.size(0);
    const std::int64_t experts = slope.size(1);
    Launcher launcher(gpu_, at::kFloat);
    launcher.start(BalanceKernel{.counts = launcher.floats(routed.counts, routed.counts.numel()),
                                 .sample_of_row = launcher.singles<std::int64_t>(routed.sample_of_row, rows),
                                 .probabilities = launcher.floats(routed.probabilities, rows * experts),
                                 .slope = launcher.floats(slope, rows * experts),
                                 .losses = launcher.floats(losses, rows),
                                 .experts = experts,
                                 .top = routed.routes.size(1) / 2},
                   experts, rows, team_for_experts(experts));
  }

  void route_backward(const Tensor& logits, const Tensor& routes, bool normalises,
                      const RouteGradients& gradients) const override {
    if (!uses(Part::routing)) return ExpertKernels::route_backward(logits, routes, normalises, gradients);
    const std::int64_t rows = logits.size(0);
    const std::int64_t experts = logits.size(1);
    const std::int64_t top = routes.size(1) / 2;
    Launcher launcher(gpu_, gradients.logits.scalar_type());
    launcher.start(RouteBackwardKernel{.logits = launcher.floats(logits, rows * experts),
                                       .routes = launcher.floats(routes, rows * 2 * top),
                                       .weight_gradients = launcher.floats(gradients.weights, rows * top),
                                       .slope = launcher.floats(gradients.slope, rows * experts),
                                       .logit_gradients = launcher.elements(gradients.logits, rows * experts),
                                       .experts = experts,
                                       .top = top,
                                       .slope_scale = static_cast<float>(gradients.slope_scale),
                                       .normalises = normalises},
                   experts, rows, team_for_experts(experts));
  }

  void sort_tokens(const Tensor& routes, std::int64_t rows, const Buckets& buckets,
                   const Permutation& sorted) const override {
    if (!uses(Part::permutation)) return ExpertKernels::sort_tokens(routes, rows, buckets, sorted);
    const std::int64_t top = sorted.places.size(1);
    const std::int64_t places = routes.size(0) * top;
    const std::int64_t copies = routes.size(0) * std::min(top, buckets.count);
    const std::int64_t strips = routes.size(0) / TokenSort::strip_rows + 1;
    const Tensor cells = at::empty({buckets.count * strips + 1}, sorted.ends.options());
    const Tensor piece_sums = at::empty({ScanCopiesKernel::pieces}, cells.options());
    Launcher launcher(gpu_, at::kFloat);
    const TokenSort sort{.routes = launcher.floats(routes, 2 * places),
                         .cells = launcher.singles<std::int32_t>(cells, cells.numel()),
                         .places = launcher.singles<std::int64_t>(sorted.places, places),
                         .sources = launcher.singles<std::int64_t>(sorted.sources, copies),
                         .weights = launcher.floats(sorted.weights, copies),
                         .rows = rows,
                         .top = top,
                         .first_expert = buckets.first,
                         .span = buckets.span,
                         .buckets = buckets.count,
                         .strips = strips};
    launcher.by_packs(CountCopiesKernel{sort, places, copies}, strips, buckets.count);
    launcher.by_rows(ScanCopiesKernel{sort, launcher.singles<std::int32_t>(piece_sums, ScanCopiesKernel::pieces),
                                      launcher.singles<std::int64_t>(sorted.counts, buckets.count),
                                      launcher.singles<std::int32_t>(sorted.ends, buckets.count)},
                     1, ScanCopiesKernel::pieces);
    launcher.by_packs(PlaceCopiesKernel{sort}, strips, buckets.count);
  }

  void permute(const Tensor& x, const Tensor& sources, const Tensor& out) const override {
    if (!uses(Part::permutation)) return ExpertKernels::permute(x, sources, out);
    const std::int64_t rows = out.size(0);
    const std::int64_t width = out.size(1);
    Launcher launcher(gpu_, x.scalar_type());
    launcher.by_packs(
        PermuteKernel{launcher.elements(x, x.size(0) * width), launcher.singles<std::int64_t>(sources, rows),
                      launcher.elements(out, rows * width), width},
        rows, width);
  }

  void combine(const Tensor& x, const Permutation& sorted, std::int64_t first, const Tensor& out,
               bool accumulate) const override {
    if (!uses(Part::permutation)) return ExpertKernels::combine(x, sorted, first, out, accumulate);
    const std::int64_t rows = out.size(0);
    const std::int64_t width = out.size(1);
    const std::int64_t top = sorted.places.size(1);
    Launcher launcher(gpu_, x.scalar_type());
    launcher.by_packs(
        CombineKernel{.x = launcher.elements(x, x.size(0) * width),
                      .places = launcher.singles<std::int64_t>(rows_in(sorted.places, {0, rows}), rows * top),
                      .out = launcher.elements(out, rows * width),
                      .width = width,
                      .top = top,
                      .first = first,
                      .copies = x.size(0),
                      .accumulates = accumulate},
        rows, width);
  }

  void activate(Activation activation, const Tensor& gate_up, const Tensor& weights, const Tensor& out) const override {
    if (!uses(Part::weighted_activation)) return ExpertKernels::activate(activation, gate_up, weights, out);
    const std::int64_t rows = out.size(0);
    const std::int64_t width = out.size(1);
    Launcher launcher(gpu_, out.scalar_type());
    launcher.by_packs(
        WeightedActivateKernel{activation, launcher.elements(gate_up, 2 * rows * width),
                               launcher.singles<float>(weights, rows), launcher.elements(out, rows * width), width},
        rows, width);
  }

  void activate_backward(Activation activation, const Tensor& gate_up, const Tensor& weights,
                         const Tensor& out_gradient, const Tensor& weight_gradients) const override {
    if (!uses(Part::weighted_activation))
      return ExpertKernels::activate_backward(activation, gate_up, weights, out_gradient, weight_gradients);
    const std::int64_t rows = out_gradient.size(0);
    const std::int64_t width = out_gradient.size(1);
    Launcher launcher(gpu_, gate_up.scalar_type());
    launcher.by_rows(WeightedActivateBackwardKernel{activation, launcher.elements(gate_up, 2 * rows * width),
                                                    launcher.singles<float>(weights, rows),
                                                    launcher.elements(out_gradient, rows * width),
                                                    launcher.singles<float>(weight_gradients, rows), width},
                     rows, width);
  }

  bool groups_on_device(const Tensor& weights) const override {
    // Around such large calls, the portable versions' temporaries would be large too, and vary with the routing.
    return uses(Part::grouped_matmul) && uses(Part::permutation) && uses(Part::weighted_activation) &&
           suits_grouping(weights, gpu_.architecture());
  }

  Tensor grouped_product(const Tensor& a, const Tensor& b, const Groups& groups) const override {
    const bool has_kernel = is_groupable(a, gpu_.architecture()) && is_groupable(b, gpu_.architecture());
    if (!uses(Part::grouped_matmul) || !has_kernel) return ExpertKernels::grouped_product(a, b, groups);
    return multiply_groups(a, b, groups.ends);
  }

  void add_groups(const Tensor& terms, const Groups& groups, const Tensor& sums) const override {
    if (!uses(Part::grouped_matmul)) return ExpertKernels::add_groups(terms, groups, sums);
    const std::int64_t experts = sums.size(0);
    const std::int64_t size = sums.size(1) * sums.size(2);
    Launcher launcher(gpu_, terms.scalar_type());
    launcher.by_packs(
        AddGroupsKernel{launcher.elements(terms, experts * size), launcher.singles<std::int32_t>(groups.ends, experts),
                        launcher.floats(sums, experts * size), size},
        experts, size);
  }

 private:
  bool uses(Part part) const { return !dropped_.contains(part); }

  const Gpu& gpu_;
  Parts dropped_;
};

}  // namespace

std::unique_ptr<ExpertKernels> make_expert_back_end(const Gpu& gpu, Parts dropped) {
  return std::make_unique<ExpertBackEnd>(gpu, std::move(dropped));
}

}  // namespace keel::cuda
