#include <ATen/ops/arange.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>

#include <cmath>

#include "kernels/kernels.h"
#include "kernels/portable/attention.h"
#include "kernels/portable/dropout_factors.h"

namespace keel::portable {
namespace {

/// An fp32 tensor comes back as itself, so the result must not be changed in place.
Tensor widened(const Tensor& x) { return x.to(at::kFloat); }

Tensor row_means(const Tensor& x) { return x.mean(1, /*keepdim=*/true); }

const char* gelu_form(Activation activation) { return activation == Activation::gelu_tanh ? "tanh" : "none"; }

Tensor activated(Activation activation, const Tensor& x) {
  if (activation == Activation::silu) return at::silu(x);
  if (activation == Activation::relu) return x.relu();
  if (activation == Activation::sigmoid) return x.sigmoid();
  if (activation == Activation::clamped_swiglu) return activated(Activation::quick_gelu, x.clamp_max(swiglu_limit));
  if (activation == Activation::quick_gelu) return x.mul(quick_gelu_steepness).sigmoid_().mul_(x);
  return at::gelu(x, gelu_form(activation));
}

Tensor through_activation(Activation activation, const Tensor& x, const Tensor& gradient) {
  if (activation == Activation::silu) return at::silu_backward(gradient, x);
  if (activation == Activation::quick_gelu) return at::silu_backward(gradient, x.mul(quick_gelu_steepness));
  if (activation == Activation::sigmoid) return x.sigmoid().mul_(x.neg().sigmoid_()).mul_(gradient);
  if (activation == Activation::clamped_swiglu) {
    return through_activation(Activation::quick_gelu, x.clamp_max(swiglu_limit), gradient)
        .masked_fill_(x.gt(swiglu_limit), 0);
  }
  // The slope is 0 or 1, or NaN where x is.
  if (activation == Activation::relu) return x.clamp(0, 1).ceil_().mul_(gradient);
  return at::gelu_backward(gradient, x, gelu_form(activation));
}

Tensor multiplier_of(Activation activation, const Tensor& up) {
  return activation == Activation::clamped_swiglu ? widened(up).clamp(-swiglu_limit, swiglu_limit).add_(1) : up;
}

Tensor gains_of(const Norm& norm) {
  return norm.weight_offset == 0 ? norm.weight : widened(norm.weight).add(norm.weight_offset);
}

void finish_update(const UpdateTensors& tensors) {
  tensors.gradient.zero_();
  if (tensors.working.defined()) tensors.working.flatten().copy_(tensors.master.flatten());
}

class PortableKernels final : public Kernels {
 public:
  explicit PortableKernels(bool on_cpu) : on_cpu_(on_cpu) {}

  void matmul(const Tensor& a, const Tensor& b, const Tensor& out, bool accumulate) const override {
    // ATen's 16-bit products are many times slower than fp32 on most CPUs.
    const at::ScalarType dtype = on_cpu_ ? at::kFloat : a.scalar_type();
    if (out.scalar_type() == dtype) {
      out.addmm_(a.to(dtype), b.to(dtype), /*beta=*/accumulate ? 1 : 0);
    } else if (accumulate) {
      out.add_(a.to(dtype).mm(b.to(dtype)));
    } else {
      out.copy_(a.to(dtype).mm(b.to(dtype)));
    }
  }

  void add(const Tensor& a, const Tensor& b, const Tensor& out) const override { out.copy_(a.add(b)); }

  void add_column_sums(const Tensor& x, const Tensor& sums) const override {
    sums.add_(x.sum(0, /*keepdim=*/false, at::kFloat));
  }

  void norm(const Norm& norm, const Tensor& x, const Tensor& branch, const Tensor& sum, const Tensor& out,
            const Tensor& statistics) const override {
    if (branch.defined()) add(x, branch, sum);
    const Tensor input = widened(branch.defined() ? sum : x).flatten(0, -2);
    const Tensor mean = statistics.narrow(1, 0, 1);
    const Tensor inverse_deviation = statistics.narrow(1, 1, 1);
    if (norm.kind == NormKind::layer) {
      mean.copy_(row_means(input));
    } else {
      mean.zero_();
    }
    const Tensor result = input.sub(mean);
    inverse_deviation.copy_(row_means(result.square()).add_(norm.eps).rsqrt_());
    result.mul_(inverse_deviation).mul_(gains_of(norm));
    if (norm.bias.defined()) result.add_(norm.bias);
    out.copy_(result);
  }

  void norm_backward(const Norm& norm, const Tensor& input, const Tensor& statistics, const Tensor& out_gradient,
                     const Tensor& residual_gradient, const NormGradients& gradients) const override {
    const Tensor inverse_deviation = statistics.narrow(1, 1, 1);
    const Tensor normalised = widened(input).flatten(0, -2).sub(statistics.narrow(1, 0, 1)).mul_(inverse_deviation);
    const Tensor upstream = widened(out_gradient).flatten(0, -2);
    if (gradients.weight.defined()) add_column_sums(upstream.mul(normalised), gradients.weight);
    if (gradients.bias.defined()) add_column_sums(upstream, gradients.bias);

    const Tensor weighted = upstream.mul(gains_of(norm));
    const Tensor result = weighted.sub(normalised.mul(row_means(weighted.mul(normalised))));
    if (norm.kind == NormKind::layer) result.sub_(row_means(weighted));
    result.mul_(inverse_deviation);
    if (residual_gradient.defined()) result.add_(residual_gradient);
    gradients.input.copy_(result.view(gradients.input.sizes()));
  }

  void rotary(const Tensor& x, const Tensor& angles, bool inverse, const Tensor& out) const override {
    const std::int64_t half = x.size(2) / 2;
    const Tensor cosines = angles.narrow(1, 0, half).unsqueeze(1);
    const Tensor sines = angles.narrow(1, half, half).unsqueeze(1).mul(inverse ? -1 : 1);
    const Tensor first = widened(x.narrow(2, 0, half));
    const Tensor second = widened(x.narrow(2, half, half));
    const Tensor turned_first = first.mul(cosines).sub_(second.mul(sines));
    out.narrow(2, half, half).copy_(second.mul(cosines).add_(first.mul(sines)));
    out.narrow(2, 0, half).copy_(turned_first);
  }

  void activate(Activation activation, const Tensor& x, const Tensor& up, const Tensor& out) const override {
    const Tensor result = activated(activation, widened(x));
    if (up.defined()) result.mul_(multiplier_of(activation, up));
    out.copy_(result);
  }

  void activate_backward(Activation activation, const Tensor& x, const Tensor& up, const Tensor& out_gradient,
                         const Tensor& x_gradient, const Tensor& up_gradient) const override {
    const Tensor input = widened(x);
    const Tensor upstream = widened(out_gradient);
    const Tensor result =
        through_activation(activation, input, up.defined() ? upstream.mul(multiplier_of(activation, up)) : upstream);
    if (up.defined()) {
      const Tensor of_up = activated(activation, input).mul_(upstream);
      if (activation == Activation::clamped_swiglu) of_up.masked_fill_(up.abs().gt(swiglu_limit), 0);
      up_gradient.copy_(of_up);
    }
    x_gradient.copy_(result);
  }

  void dropout(const Dropout& dropout, const Tensor& x, const Tensor& out) const override {
    if (dropout.rate == 0) {
      out.copy_(x);
      return;
    }
    const Tensor seeds = scramble(dropout.row_keys.bitwise_xor(std::int64_t{dropout.site})).unsqueeze(1);
    out.copy_(dropout_factors(dropout.rate, seeds, at::arange(x.size(1), seeds.options())).mul_(x));
  }

  void attend(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out,
              const Tensor& log_sum) const override {
    portable::attend(attention, inputs, out, log_sum);
  }

  void attend_backward(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out,
                       const Tensor& log_sum, const Tensor& out_gradient,
                       const QueryKeyValue& gradients) const override {
    portable::attend_backward(attention, inputs, out, log_sum, out_gradient, gradients);
    portable::turn_back(*this, attention, gradients);
  }

  void cross_entropy(const CrossEntropy& tensors) const override {
    // fp32 logits are turned into their gradients in place.
    const Tensor logits = tensors.logits.to(at::kFloat);
    const Tensor targets = tensors.targets.unsqueeze(1);
    const Tensor columns = targets.clamp(0, logits.size(1) - 1);
    const Tensor outside = columns.ne(targets);
    if (!tensors.log_sum_is_given) tensors.log_sum.copy_(logits.logsumexp(1));
    tensors.target_logit.copy_(logits.gather(1, columns).masked_fill_(outside, 0).squeeze(1));
    if (tensors.gradient_scale == 0) return;
    logits.sub_(tensors.log_sum.unsqueeze(1)).exp_();
    logits.scatter_add_(1, columns, outside.to(at::kFloat).sub_(1));
    tensors.logits.copy_(logits.mul_(tensors.gradient_scale));
  }

  void add_sum_of_squares(const Tensor& x, const Tensor& total) const override {
    // In pieces, because the fp64 copy that keeps large squares finite is twice the size of its source.
    constexpr std::int64_t piece_size = std::int64_t{1} << 22;
    for (const Tensor& piece : x.flatten().split(piece_size))
      total.add_(piece.to(total.scalar_type(), /*non_blocking=*/false, /*copy=*/true).square_().sum());
  }

  void adamw(const AdamWStep& step, const UpdateTensors& tensors, const Tensor& mean,
             const Tensor& variance) const override {
    const Tensor gradient = tensors.gradient.flatten().mul_(step.gradient_scale);
    mean.flatten().lerp_(gradient, 1 - step.beta1);
    variance.flatten().mul_(step.beta2).addcmul_(gradient, gradient, 1 - step.beta2);
    // The gradient is no longer needed, so its memory holds the denominator.
    const Tensor denominator = gradient.copy_(variance.flatten()).sqrt_();
    denominator.div_(std::sqrt(1 - std::pow(step.beta2, step.count))).add_(step.eps);
    const Tensor master = tensors.master.flatten().mul_(1 - step.lr * step.weight_decay);
    master.addcdiv_(mean.flatten(), denominator, -step.lr / (1 - std::pow(step.beta1, step.count)));
    finish_update(tensors);
  }

  void sgd(const SgdStep& step, const UpdateTensors& tensors, const Tensor& velocity) const override {
    const Tensor master = tensors.master.flatten();
    Tensor direction = tensors.gradient.flatten().mul_(step.gradient_scale).add_(master, step.weight_decay);
    if (velocity.defined()) direction = velocity.flatten().mul_(step.momentum).add_(direction);
    master.add_(direction, -step.lr);
    finish_update(tensors);
  }

 private:
  bool on_cpu_;
};

}  // namespace
}  // namespace keel::portable

std::unique_ptr<keel::Kernels> keel::make_portable_kernels(bool on_cpu) {
  return std::make_unique<portable::PortableKernels>(on_cpu);
}
