#include "kernels/observed_kernels.h"

namespace keel {
namespace {

class ObservedExpertKernels final : public ExpertKernels {
 public:
  ObservedExpertKernels(const ExpertKernels& inner, KernelObserver observe)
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
  KernelObserver observe_;
};

class ObservedRecurrentKernels final : public RecurrentKernels {
 public:
  ObservedRecurrentKernels(const RecurrentKernels& inner, KernelObserver observe)
      : inner_(inner), observe_(std::move(observe)) {}

  void convolve(const Convolution& convolution, const Tensor& out) const override {
    observe_({.name = "convolve", .operands = {convolution.weight, convolution.x, out}, .is_portable = true},
             [&] { inner_.convolve(convolution, out); });
  }

  void convolve_backward(const Convolution& convolution, const Tensor& gradient,
                         const Tensor& weight_gradient) const override {
    observe_({.name = "convolve_backward",
              .operands = {convolution.weight, convolution.x, gradient, gradient},
              .is_portable = true},
             [&] { inner_.convolve_backward(convolution, gradient, weight_gradient); });
  }

  void delta_rule(const DeltaRule& rule, const Tensor& out) const override {
    const auto& [query, key, value, log_decay, beta] = rule.inputs;
    observe_({.name = "delta_rule",
              .operands = {beta, query, key, value, out},
              .multiplications = multiplications(rule),
              .is_portable = true},
             [&] { inner_.delta_rule(rule, out); });
  }

  void delta_rule_backward(const DeltaRule& rule, const Tensor& out_gradient,
                           const DeltaInputs& gradients) const override {
    const auto& [query, key, value, log_decay, beta] = rule.inputs;
    observe_({.name = "delta_rule_backward",
              .operands = {beta, query, key, value, out_gradient, gradients.query, gradients.key, gradients.value},
              .multiplications = 3 * multiplications(rule),
              .is_portable = true},
             [&] { inner_.delta_rule_backward(rule, out_gradient, gradients); });
  }

 private:
  /// Three products with the state, and about one more of that size within the chunk. All are in fp32.
  static double multiplications(const DeltaRule& rule) {
    return 4.0 * static_cast<double>(rule.inputs.value.numel() * rule.inputs.key.size(2));
  }

  const RecurrentKernels& inner_;
  KernelObserver observe_;
};

}  // namespace

std::unique_ptr<RecurrentKernels> make_observed_recurrent_kernels(const RecurrentKernels& inner,
                                                                  KernelObserver observe) {
  return std::make_unique<ObservedRecurrentKernels>(inner, std::move(observe));
}

std::unique_ptr<ExpertKernels> make_observed_expert_kernels(const ExpertKernels& inner, KernelObserver observe) {
  return std::make_unique<ObservedExpertKernels>(inner, std::move(observe));
}

}  // namespace keel
