#include "kernels/observed_expert_kernels.h"

namespace keel {
namespace {

class ObservedExpertKernels final : public ExpertKernels {
 public:
  ObservedExpertKernels(const ExpertKernels& inner, ExpertKernelObserver observe)
      : inner_(inner), observe_(std::move(observe)) {}

  void route(const RouteTensors& tensors) const override {
    const int variant = (tensors.counts.defined() ? 2 : 0) + (tensors.normalises ? 1 : 0);
    observe_({"route", {tensors.logits, tensors.probabilities, tensors.routes}, variant},
             [&] { inner_.route(tensors); });
  }

  void balance(const RouteTensors& routed, const Tensor& slope, const Tensor& losses) const override {
    observe_({"balance", {routed.probabilities, slope}}, [&] { inner_.balance(routed, slope, losses); });
  }

  void route_backward(const Tensor& logits, const Tensor& routes, bool normalises,
                      const RouteGradients& gradients) const override {
    observe_({"route_backward", {logits, routes, gradients.slope, gradients.logits}, normalises ? 1 : 0},
             [&] { inner_.route_backward(logits, routes, normalises, gradients); });
  }

  void sort_tokens(const Tensor& routes, std::int64_t rows, const Buckets& buckets,
                   const Permutation& sorted) const override {
    observe_({"sort_tokens", {routes, sorted.places, sorted.sources, sorted.counts}, buckets.span},
             [&] { inner_.sort_tokens(routes, rows, buckets, sorted); });
  }

  void permute(const Tensor& x, const Tensor& sources, const Tensor& out) const override {
    // It reads as many rows as it writes.
    observe_({"permute", {out, out}}, [&] { inner_.permute(x, sources, out); });
  }

  void combine(const Tensor& x, const Permutation& sorted, std::int64_t first, const Tensor& out,
               bool accumulate) const override {
    observe_({"combine", {x, out}}, [&] { inner_.combine(x, sorted, first, out, accumulate); });
  }

  void activate(Activation activation, const Tensor& gate_up, const Tensor& weights, const Tensor& out) const override {
    observe_({"activate_weighted", {gate_up, out}, static_cast<int>(activation)},
             [&] { inner_.activate(activation, gate_up, weights, out); });
  }

  void activate_backward(Activation activation, const Tensor& gate_up, const Tensor& weights,
                         const Tensor& out_gradient, const Tensor& weight_gradients) const override {
    observe_(
        {"activate_weighted_backward", {gate_up, out_gradient, gate_up, out_gradient}, static_cast<int>(activation)},
        [&] { inner_.activate_backward(activation, gate_up, weights, out_gradient, weight_gradients); });
  }

  bool groups_on_device(const Tensor& weights) const override { return inner_.groups_on_device(weights); }

  Tensor grouped_product(const Tensor& a, const Tensor& b, const Groups& groups) const override {
    const auto for_each_row = static_cast<double>(a.size(b.dim() == 3 ? 1 : 0) * b.size(-1));
    Tensor result;
    observe_({.name = "grouped_product",
              .operands = {a, b},
              .multiplications = for_each_row * static_cast<double>(groups.rows),
              .returns_tensor = true},
             [&] { result = inner_.grouped_product(a, b, groups); });
    return result;
  }

  void add_groups(const Tensor& terms, const Groups& groups, const Tensor& sums) const override {
    observe_({"add_groups", {terms, sums, sums}}, [&] { inner_.add_groups(terms, groups, sums); });
  }

 private:
  const ExpertKernels& inner_;
  ExpertKernelObserver observe_;
};

}  // namespace

std::unique_ptr<ExpertKernels> make_observed_expert_kernels(const ExpertKernels& inner, ExpertKernelObserver observe) {
  return std::make_unique<ObservedExpertKernels>(inner, std::move(observe));
}

}  // namespace keel
