#include "kernels.h"

namespace keel::simulator {
namespace {

Tensor untransposed(const Tensor& factor) { return factor.is_contiguous() ? factor : factor.t(); }

class ContiguousKernels final : public Kernels {
 public:
  void matmul(const Tensor& a, const Tensor& b, const Tensor& out, bool accumulate) const override {
    checked({untransposed(a), untransposed(b), out}).matmul(a, b, out, accumulate);
  }
  void add(const Tensor& a, const Tensor& b, const Tensor& out) const override { checked({a, b, out}).add(a, b, out); }
  void add_column_sums(const Tensor& x, const Tensor& sums) const override {
    checked({x, sums}).add_column_sums(x, sums);
  }
  void norm(const Norm& norm, const Tensor& x, const Tensor& branch, const Tensor& sum, const Tensor& out,
            const Tensor& statistics) const override {
    checked({x, branch, sum, out, statistics}, x.dim() == 2).norm(norm, x, branch, sum, out, statistics);
  }
  void norm_backward(const Norm& norm, const Tensor& input, const Tensor& statistics, const Tensor& out_gradient,
                     const Tensor& residual_gradient, const NormGradients& gradients) const override {
    checked({input, statistics, out_gradient, residual_gradient, gradients.input},
            input.dim() == 2 && !gradients.input.is_alias_of(out_gradient))
        .norm_backward(norm, input, statistics, out_gradient, residual_gradient, gradients);
  }
  void rotary(const Tensor& x, const Tensor& angles, bool inverse, const Tensor& out) const override {
    checked({x, angles, out}).rotary(x, angles, inverse, out);
  }
  void activate(Activation activation, const Tensor& x, const Tensor& up, const Tensor& out) const override {
    checked({x, up, out}).activate(activation, x, up, out);
  }
  void activate_backward(Activation activation, const Tensor& x, const Tensor& up, const Tensor& out_gradient,
                         const Tensor& x_gradient, const Tensor& up_gradient) const override {
    checked({x, up, out_gradient, x_gradient, up_gradient})
        .activate_backward(activation, x, up, out_gradient, x_gradient, up_gradient);
  }
  void dropout(const Dropout& dropout, const Tensor& x, const Tensor& out) const override {
    checked({x, out}).dropout(dropout, x, out);
  }
  void attend(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out,
              const Tensor& log_sum) const override {
    checked({inputs.query, inputs.key, inputs.value, out, log_sum}).attend(attention, inputs, out, log_sum);
  }
  void attend_backward(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out,
                       const Tensor& log_sum, const Tensor& out_gradient,
                       const QueryKeyValue& gradients) const override {
    checked(
        {inputs.query, inputs.key, inputs.value, out, out_gradient, gradients.query, gradients.key, gradients.value})
        .attend_backward(attention, inputs, out, log_sum, out_gradient, gradients);
  }
  void cross_entropy(const CrossEntropy& tensors) const override {
    checked({tensors.logits, tensors.targets, tensors.log_sum, tensors.target_logit}).cross_entropy(tensors);
  }
  void add_sum_of_squares(const Tensor& x, const Tensor& total) const override {
    checked({x}).add_sum_of_squares(x, total);
  }
  void adamw(const AdamWStep& step, const UpdateTensors& tensors, const Tensor& mean,
             const Tensor& variance) const override {
    checked({tensors.master, tensors.gradient, tensors.working, mean, variance}).adamw(step, tensors, mean, variance);
  }
  void sgd(const SgdStep& step, const UpdateTensors& tensors, const Tensor& velocity) const override {
    checked({tensors.master, tensors.gradient, tensors.working, velocity}).sgd(step, tensors, velocity);
  }

 private:
  const Kernels& checked(std::initializer_list<Tensor> tensors, bool is_usual = true) const {
    for (const Tensor& tensor : tensors) is_usual = is_usual && (!tensor.defined() || tensor.is_contiguous());
    if (!is_usual) throw failure("a kernel for contiguous tensors got others.");
    return *portable_;
  }

  std::unique_ptr<Kernels> portable_ = make_portable_kernels(/*on_cpu=*/false);
};

}  // namespace

std::unique_ptr<Kernels> make_contiguous_kernels(at::Device /*device*/, at::ScalarType /*dtype*/, Reporter& reporter) {
  reporter.warn("the simulated device has kernels of its own.");
  return std::make_unique<ContiguousKernels>();
}

}  // namespace keel::simulator
