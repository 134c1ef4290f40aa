#include "kernels/stride_fallback.h"

#include <algorithm>

namespace keel {
namespace {

bool are_contiguous(std::initializer_list<Tensor> tensors) {
  return std::ranges::all_of(tensors, [](const Tensor& x) { return !x.defined() || x.is_contiguous(); });
}

bool are_contiguous_heads(const QueryKeyValue& heads) { return are_contiguous({heads.query, heads.key, heads.value}); }

/// Either factor may be the transpose of a contiguous tensor.
bool is_contiguous_product(const Product& product) {
  const auto is_whole = [](const Tensor& factor) { return factor.is_contiguous() || factor.t().is_contiguous(); };
  return is_whole(product.a) && is_whole(product.b) && product.out.is_contiguous();
}

bool is_plain(Activation activation) { return activation <= Activation::quick_gelu; }

class StrideFallback final : public Kernels {
 public:
  explicit StrideFallback(std::unique_ptr<Kernels> own) : own_(std::move(own)) {}

  void matmul(const Tensor& a, const Tensor& b, const Tensor& out, bool accumulate) const override {
    own_if(is_contiguous_product({a, b, out})).matmul(a, b, out, accumulate);
  }

  void grouped_matmul(const std::vector<Product>& products, bool accumulate) const override {
    own_if(std::ranges::all_of(products, is_contiguous_product)).grouped_matmul(products, accumulate);
  }

  void add(const Tensor& a, const Tensor& b, const Tensor& out) const override {
    own_if(are_contiguous({a, out})).add(a, b, out);
  }

  void add_column_sums(const Tensor& x, const Tensor& sums) const override {
    own_if(x.is_contiguous()).add_column_sums(x, sums);
  }

  void norm(const Norm& norm, const Tensor& x, const Tensor& branch, const Tensor& sum, const Tensor& out,
            const Tensor& statistics) const override {
    own_if(x.dim() == 2 && x.is_contiguous() && norm.weight_offset == 0).norm(norm, x, branch, sum, out, statistics);
  }

  void norm_backward(const Norm& norm, const Tensor& input, const Tensor& statistics, const Tensor& out_gradient,
                     const Tensor& residual_gradient, const NormGradients& gradients) const override {
    own_if(input.dim() == 2 && are_contiguous({input, out_gradient, gradients.input}) &&
           !gradients.input.is_alias_of(out_gradient) && norm.weight_offset == 0)
        .norm_backward(norm, input, statistics, out_gradient, residual_gradient, gradients);
  }

  void rotary(const Tensor& x, const Tensor& angles, bool inverse, const Tensor& out) const override {
    own_if(are_contiguous({x, out})).rotary(x, angles, inverse, out);
  }

  void activate(Activation activation, const Tensor& x, const Tensor& up, const Tensor& out) const override {
    own_if(are_contiguous({x, up}) && is_plain(activation)).activate(activation, x, up, out);
  }

  void activate_backward(Activation activation, const Tensor& x, const Tensor& up, const Tensor& out_gradient,
                         const Tensor& x_gradient, const Tensor& up_gradient) const override {
    own_if(are_contiguous({x, up, x_gradient, up_gradient}) && is_plain(activation))
        .activate_backward(activation, x, up, out_gradient, x_gradient, up_gradient);
  }

  void dropout(const Dropout& dropout, const Tensor& x, const Tensor& out) const override {
    own_->dropout(dropout, x, out);
  }

  void attend(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out,
              const Tensor& log_sum) const override {
    own_if(are_contiguous_heads(inputs) && attention.soft_cap == 0).attend(attention, inputs, out, log_sum);
  }

  void attend_backward(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out,
                       const Tensor& log_sum, const Tensor& out_gradient,
                       const QueryKeyValue& gradients) const override {
    own_if(are_contiguous_heads(inputs) && are_contiguous_heads(gradients) && attention.soft_cap == 0)
        .attend_backward(attention, inputs, out, log_sum, out_gradient, gradients);
  }

  void cross_entropy(const CrossEntropy& tensors) const override { own_->cross_entropy(tensors); }

  void add_sum_of_squares(const Tensor& x, const Tensor& total) const override { own_->add_sum_of_squares(x, total); }

  void adamw(const AdamWStep& step, const UpdateTensors& tensors, const Tensor& mean,
             const Tensor& variance) const override {
    own_->adamw(step, tensors, mean, variance);
  }

  void sgd(const SgdStep& step, const UpdateTensors& tensors, const Tensor& velocity) const override {
    own_->sgd(step, tensors, velocity);
  }

 private:
  const Kernels& own_if(bool suits) const { return suits ? *own_ : *portable_; }

  std::unique_ptr<Kernels> own_;
  std::unique_ptr<Kernels> portable_ = make_portable_kernels(/*on_cpu=*/false);
};

}  // namespace

std::unique_ptr<Kernels> with_stride_fallback(std::unique_ptr<Kernels> own) {
  return std::make_unique<StrideFallback>(std::move(own));
}

}  // namespace keel
