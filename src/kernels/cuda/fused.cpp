#include "kernels/cuda/fused.h"

#include <ATen/ops/empty.h>

#include "kernels/cuda/launcher.h"

namespace keel::cuda::fused {
namespace {

/// About half of what an H100 runs at once. It is fixed, so that sums have the same bits on every GPU.
constexpr std::int64_t threads_to_fill_a_gpu = 1 << 17;

/// sums += the rows of `x`, times the optional `norm_input` as normalised by `statistics`.
void add_up_columns(const Gpu& gpu, const Tensor& x, const Tensor& norm_input, const Tensor& statistics,
                    const Tensor& sums) {
  if (x.numel() == 0) return;
  const std::int64_t width = x.size(-1);
  const std::int64_t rows = x.numel() / width;
  constexpr std::int64_t fewest_rows_in_strip = 8;
  const std::int64_t strips =
      std::min(divide_up(rows, fewest_rows_in_strip), divide_up(threads_to_fill_a_gpu * StripSumsKernel::pack, width));
  const Tensor partial_sums = at::empty({strips, width}, sums.options());
  Launcher first(gpu, x.scalar_type());
  first.by_packs(StripSumsKernel{first.strided(x, x.numel()), first.strided(norm_input, x.numel()),
                                 first.singles<float>(statistics, 2 * rows), first.floats(partial_sums, strips * width),
                                 rows, width, strips},
                 strips, width);
  Launcher second(gpu, at::kFloat);
  second.by_columns(
      AddStripsKernel{second.floats(partial_sums, strips * width), second.floats(sums, width), width, strips}, strips,
      width);
}

Launcher launcher_of_update(const Gpu& gpu, const UpdateTensors& tensors) {
  return {gpu, tensors.working.defined() ? tensors.working.scalar_type() : at::kFloat};
}

UpdatedWeights updated_weights(Launcher& launcher, const UpdateTensors& tensors, double gradient_scale) {
  const std::int64_t count = tensors.master.numel();
  return {launcher.floats(tensors.master, count), launcher.floats(tensors.gradient, count),
          launcher.elements(tensors.working, count), static_cast<float>(gradient_scale)};
}

}  // namespace

void quantize_fp8(const Gpu& gpu, const Tensor& x, const Fp8Rows& out) {
  const std::int64_t rows = x.size(0);
  const std::int64_t width = x.size(1);
  const std::int64_t padded = round_up(width, Fp8Rows::multiple);
  if (!is_aligned(out.values)) throw failure("a CUDA kernel got FP8 values that are not aligned");
  Launcher launcher(gpu, x.scalar_type());
  auto* const values = launcher.singles<std::uint8_t>(out.values.narrow(0, 0, rows).view(at::kByte), rows * padded);
  auto* const scales = launcher.singles<float>(out.scales.narrow(0, 0, rows), rows);
  if (row_gap(x))
    return launcher.by_rows(QuantizeRowsKernel{launcher.strided(x, x.numel()), values, scales, width, padded}, rows,
                            width);
  const QuantizeColumnsKernel kernel{launcher.strided(x.t(), x.numel()), values, scales, width, rows, padded};
  launcher.by_columns(kernel, padded / QuantizeColumnsKernel::tile_rows, rows);
}

void add(const Gpu& gpu, const Tensor& a, const Tensor& b, const Tensor& out) {
  const std::int64_t count = a.numel();
  if (count == 0) return;
  const std::int64_t b_count = b.dim() == a.dim() ? count : a.size(-1);
  Launcher launcher(gpu, a.scalar_type());
  launcher.by_packs(
      AddKernel{launcher.strided(a, count), launcher.elements(b, b_count), launcher.strided(out, count), b_count},
      count / b_count, b_count);
}

void add_column_sums(const Gpu& gpu, const Tensor& x, const Tensor& sums) { add_up_columns(gpu, x, {}, {}, sums); }

void norm(const Gpu& gpu, const Norm& norm, const Tensor& x, const Tensor& branch, const Tensor& sum, const Tensor& out,
          const Tensor& statistics) {
  const std::int64_t count = x.numel();
  const std::int64_t width = x.size(-1);
  const std::int64_t rows = statistics.size(0);
  Launcher launcher(gpu, x.scalar_type());
  launcher.by_rows(NormKernel{.x = launcher.strided(x, count),
                              .branch = launcher.elements(branch, count),
                              .weight = launcher.elements(norm.weight, width),
                              .bias = launcher.elements(norm.bias, width),
                              .sum = launcher.elements(sum, count),
                              .out = launcher.elements(out, count),
                              .statistics = launcher.singles<float>(statistics, 2 * rows),
                              .width = width,
                              .eps = static_cast<float>(norm.eps),
                              .centres = norm.kind == NormKind::layer},
                   rows, width);
}

void norm_backward(const Gpu& gpu, const Norm& norm, const Tensor& input, const Tensor& statistics,
                   const Tensor& out_gradient, const Tensor& residual_gradient, const NormGradients& gradients) {
  if (gradients.weight.defined()) add_up_columns(gpu, out_gradient, input, statistics, gradients.weight);
  if (gradients.bias.defined()) add_column_sums(gpu, out_gradient, gradients.bias);
  const std::int64_t count = input.numel();
  const std::int64_t width = input.size(-1);
  const std::int64_t rows = statistics.size(0);
  Launcher launcher(gpu, input.scalar_type());
  launcher.by_rows(NormBackwardKernel{.input = launcher.strided(input, count),
                                      .statistics = launcher.singles<float>(statistics, 2 * rows),
                                      .weight = launcher.elements(norm.weight, width),
                                      .out_gradient = launcher.strided(out_gradient, count),
                                      .residual_gradient = launcher.elements(residual_gradient, count),
                                      .input_gradient = launcher.strided(gradients.input, count),
                                      .width = width,
                                      .centres = norm.kind == NormKind::layer},
                   rows, width);
}

void rotary(const Gpu& gpu, const Tensor& x, const Tensor& angles, bool inverse, const Tensor& out) {
  const std::int64_t heads = x.size(1);
  const std::int64_t half = x.size(2) / 2;
  const std::int64_t count = x.size(0) * heads * 2 * half;
  Launcher launcher(gpu, x.scalar_type());
  launcher.by_packs(RotaryKernel{launcher.strided(x, count), launcher.floats(angles, x.size(0) * 2 * half),
                                 launcher.strided(out, count), heads, half, inverse ? -1.0F : 1.0F},
                    x.size(0) * heads, half);
}

void activate(const Gpu& gpu, Activation activation, const Tensor& x, const Tensor& up, const Tensor& out) {
  const std::int64_t count = x.numel();
  Launcher launcher(gpu, x.scalar_type());
  launcher.by_packs(ActivateKernel{activation, launcher.strided(x, count), launcher.strided(up, count),
                                   launcher.elements(out, count)},
                    1, count);
}

void activate_backward(const Gpu& gpu, Activation activation, const Tensor& x, const Tensor& up,
                       const Tensor& out_gradient, const Tensor& x_gradient, const Tensor& up_gradient) {
  const std::int64_t count = x.numel();
  Launcher launcher(gpu, x.scalar_type());
  launcher.by_packs(ActivateBackwardKernel{activation, launcher.strided(x, count), launcher.strided(up, count),
                                           launcher.elements(out_gradient, count), launcher.strided(x_gradient, count),
                                           launcher.strided(up_gradient, count)},
                    1, count);
}

void dropout(const Gpu& gpu, const Dropout& dropout, const Tensor& x, const Tensor& out) {
  if (dropout.rate == 0) {
    out.copy_(x);
    return;
  }
  Launcher launcher(gpu, x.scalar_type());
  launcher.by_packs(DropoutKernel{.x = launcher.elements(x, x.numel()),
                                  .row_keys = launcher.singles<std::int64_t>(dropout.row_keys, x.size(0)),
                                  .out = launcher.elements(out, x.numel()),
                                  .width = x.size(1),
                                  .site = dropout.site,
                                  .threshold = dropout_mask::threshold(dropout.rate),
                                  .gain = static_cast<float>(1 / (1 - dropout.rate))},
                    x.size(0), x.size(1));
}

void cross_entropy(const Gpu& gpu, const CrossEntropy& tensors) {
  const std::int64_t rows = tensors.logits.size(0);
  const std::int64_t vocabulary = tensors.logits.size(1);
  Launcher launcher(gpu, tensors.logits.scalar_type());
  launcher.by_rows(CrossEntropyKernel{.logits = launcher.elements(tensors.logits, rows * vocabulary),
                                      .targets = launcher.singles<std::int64_t>(tensors.targets, rows),
                                      .log_sums = launcher.singles<float>(tensors.log_sum, rows),
                                      .target_logits = launcher.singles<float>(tensors.target_logit, rows),
                                      .vocabulary = vocabulary,
                                      .gradient_scale = static_cast<float>(tensors.gradient_scale),
                                      .log_sum_is_given = tensors.log_sum_is_given},
                   rows, vocabulary);
}

void add_sum_of_squares(const Gpu& gpu, const Tensor& x, const Tensor& total) {
  const std::int64_t count = x.numel();
  if (count == 0) return;
  constexpr int threads = 256;
  constexpr std::int64_t most_teams = 4096;
  const std::int64_t share = round_up(divide_up(count, most_teams), std::int64_t{4} * threads * SquaresKernel::pack);
  const std::int64_t teams = divide_up(count, share);
  const Tensor partial_sums = at::empty({teams}, x.options().dtype(at::kDouble));
  Launcher launcher(gpu, at::kFloat);
  auto* const partial = launcher.singles<double>(partial_sums, teams);
  launcher.start(SquaresKernel{launcher.floats(x, count), partial, count, share}, count, teams, threads);
  launcher.by_rows(AddSquaresKernel{partial, launcher.singles<double>(total, 1), teams}, 1, teams);
}

void adamw(const Gpu& gpu, const AdamWStep& step, const UpdateTensors& tensors, const Tensor& mean,
           const Tensor& variance) {
  const std::int64_t count = tensors.master.numel();
  Launcher launcher = launcher_of_update(gpu, tensors);
  launcher.by_packs(
      AdamWKernel{.weights = updated_weights(launcher, tensors, step.gradient_scale),
                  .mean = launcher.floats(mean, count),
                  .variance = launcher.floats(variance, count),
                  .one_minus_beta1 = static_cast<float>(1 - step.beta1),
                  .beta2 = static_cast<float>(step.beta2),
                  .one_minus_beta2 = static_cast<float>(1 - step.beta2),
                  .deviation_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(step.beta2, step.count))),
                  .eps = static_cast<float>(step.eps),
                  .decay_factor = static_cast<float>(1 - step.lr * step.weight_decay),
                  .step_size = static_cast<float>(step.lr / (1 - std::pow(step.beta1, step.count)))},
      1, count);
}

void sgd(const Gpu& gpu, const SgdStep& step, const UpdateTensors& tensors, const Tensor& velocity) {
  const std::int64_t count = tensors.master.numel();
  Launcher launcher = launcher_of_update(gpu, tensors);
  launcher.by_packs(SgdKernel{.weights = updated_weights(launcher, tensors, step.gradient_scale),
                              .velocity = launcher.floats(velocity, count),
                              .lr = static_cast<float>(step.lr),
                              .momentum = static_cast<float>(step.momentum),
                              .weight_decay = static_cast<float>(step.weight_decay)},
                    1, count);
}

}  // namespace keel::cuda::fused
