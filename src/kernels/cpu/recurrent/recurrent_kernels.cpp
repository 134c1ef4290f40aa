#include "kernels/cpu/recurrent/recurrent_kernels.h"

#include "kernels/cpu/operands.h"
#include "kernels/cpu/recurrent/convolution.h"
#include "kernels/cpu/recurrent/delta_rule.h"

namespace keel::cpu {
namespace {

ConvolutionProblem describe(const Convolution& convolution) {
  return {.documents = convolution.documents.runs,
          .activation = convolution.activation,
          .width = convolution.weight.size(0),
          .taps = convolution.weight.size(1),
          .x = strided(convolution.x),
          .weight = array(convolution.weight)};
}

DeltaArrays describe(const DeltaInputs& inputs) {
  return {strided(inputs.query), strided(inputs.key), strided(inputs.value), floats(inputs.log_decay),
          floats(inputs.beta)};
}

DeltaProblem describe(const DeltaRule& rule) {
  return {.documents = rule.documents.runs,
          .capacity = rule.documents.capacity,
          .key_heads = rule.inputs.key.size(1),
          .heads = rule.inputs.value.size(1),
          .key_size = rule.inputs.key.size(2),
          .value_size = rule.inputs.value.size(2),
          .eps = DeltaRule::eps,
          .inputs = describe(rule.inputs),
          .state = floats(rule.state),
          .goes_on = rule.goes_on};
}

class CpuRecurrentKernels final : public RecurrentKernels {
 public:
  explicit CpuRecurrentKernels(std::optional<int> rehearsed_threads) : rehearsed_threads_(rehearsed_threads) {}

  void convolve(const Convolution& convolution, const Tensor& out) const override {
    cpu::convolve(describe(convolution), strided(out), crew());
  }

  void convolve_backward(const Convolution& convolution, const Tensor& gradient,
                         const Tensor& weight_gradient) const override {
    cpu::convolve_backward(describe(convolution), strided(gradient), floats(weight_gradient), crew());
  }

  void delta_rule(const DeltaRule& rule, const Tensor& out) const override {
    cpu::delta_rule(describe(rule), array(out), crew());
  }

  void delta_rule_backward(const DeltaRule& rule, const Tensor& out_gradient,
                           const DeltaInputs& gradients) const override {
    cpu::delta_rule_backward(describe(rule), array(out_gradient), describe(gradients), crew());
  }

 private:
  Crew crew() const { return crew_of(rehearsed_threads_); }

  std::optional<int> rehearsed_threads_;
};

}  // namespace

std::unique_ptr<RecurrentKernels> make_recurrent_kernels(std::optional<int> rehearsed_threads) {
  return std::make_unique<CpuRecurrentKernels>(rehearsed_threads);
}

}  // namespace keel::cpu
