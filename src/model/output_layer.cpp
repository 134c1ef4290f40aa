#include "model/output_layer.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/index_select.h>

#include <cmath>

#include "kernels/autograd.h"

namespace keel::ops {
namespace {

/// Every chunk reads the weight twice and rewrites its gradient, so a chunk needs a few hundred rows to be
/// worth it. Beyond that, about 2^24 logits bound its memory.
std::int64_t most_rows_in_chunk(std::int64_t words) { return std::clamp<std::int64_t>((1 << 24) / words, 256, 4096); }

/// The gradient of an unlikely word's logit is its probability over the batch's tokens, which underflows fp16 long
/// before any other. So the logits' gradients are stored times this power of two, which the two products then take
/// out. Its bounds keep those products, and the inputs that it divides, well within fp16's range.
double logit_gradient_lift(double loss_scale) {
  return std::clamp(std::exp2(std::floor(std::log2(256 / loss_scale))), 1.0, 1024.0);
}

/// Runs the kernel when the words are split over `group`, whose ranks must first agree on each row's log-sum.
void split_cross_entropy(const Kernels& kernels, Group& group, CrossEntropy tensors) {
  const double gradient_scale = std::exchange(tensors.gradient_scale, 0);
  kernels.cross_entropy(tensors);
  const Tensor all = at::empty({group.size(), 2, tensors.log_sum.size(0)}, tensors.log_sum.options());
  const Tensor own = all[group.rank()];
  own[0].copy_(tensors.log_sum);
  own[1].copy_(tensors.target_logit);
  group.all_gather({{all, own}}).wait();
  tensors.log_sum.copy_(all.select(1, 0).logsumexp(0));
  if (gradient_scale != 0) {
    tensors.gradient_scale = gradient_scale;
    tensors.log_sum_is_given = true;
    kernels.cross_entropy(tensors);
  }
  tensors.target_logit.copy_(all.select(1, 1).sum(0));
}

}  // namespace

Tensor cross_entropy_of_projection(const Pass& pass, const Tensor& x, Parameter& weight) {
  const bool training = pass.purpose == Purpose::train;
  Operation operation({x});
  const MicroBatch& batch = pass.batch;
  Group& group = pass.mesh.tensor();
  const bool is_lifted = training && x.scalar_type() == at::kHalf;
  const double lift = is_lifted ? logit_gradient_lift(pass.loss_scale) : 1;

  // Tensor ranks must cut the same chunks, although their numbers of words may differ by one.
  const std::int64_t most_rows =
      std::min(batch.capacity, most_rows_in_chunk(divide_up(weight.spec.shape[0], group.size())));
  const Tensor x_gradient = training ? pass.new_like(x).zero_() : Tensor();
  const Tensor hidden_buffer = at::empty({most_rows, x.size(1)}, pass.options);
  const Tensor statistics_buffer = at::empty({2, most_rows}, pass.options.dtype(at::kFloat));
  const Tensor logit_buffer = at::empty({most_rows, weight.value.size(0)}, pass.options);

  const std::int64_t labelled = batch.labelled_rows.size(0);
  for (std::int64_t first = 0; first < labelled; first += most_rows) {
    const Range range{first, std::min(labelled, first + most_rows)};
    const Tensor rows = batch.labelled_rows.narrow(0, range.begin, range.size());
    Tensor hidden = hidden_buffer.narrow(0, 0, range.size());
    at::index_select_out(hidden, x, 0, rows);
    const CrossEntropy tensors{
        .logits = logit_buffer.narrow(0, 0, range.size()),
        .targets = batch.targets.narrow(0, range.begin, range.size()).sub(weight.spec.box[0].begin),
        .log_sum = statistics_buffer[0].narrow(0, 0, range.size()),
        .target_logit = statistics_buffer[1].narrow(0, 0, range.size()),
        .gradient_scale = training ? pass.loss_scale * lift : 0};
    pass.kernels.matmul(hidden, weight.value.t(), tensors.logits, false);
    if (group.size() == 1) {
      pass.kernels.cross_entropy(tensors);
    } else {
      split_cross_entropy(pass.kernels, group, tensors);
    }
    if (group.rank() == 0) pass.loss_sum.add_(tensors.log_sum.sub(tensors.target_logit).sum(at::kDouble));
    if (!training) continue;

    if (is_lifted) hidden.mul_(1 / lift);
    if (!weight.spec.is_frozen) pass.kernels.matmul(tensors.logits.t(), hidden, weight.gradient, true);
    pass.kernels.matmul(tensors.logits, weight.value, hidden, false);
    if (is_lifted) hidden.mul_(1 / lift);
    x_gradient.index_copy_(0, rows, hidden);
  }
  return operation.finish({at::empty({}, pass.options).zero_()},
                          [x_gradient](const Tensors& /*gradients*/) { return Tensors{x_gradient}; })[0];
}

}  // namespace keel::ops
