#include "nn/head/output_layer.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/index_select.h>

#include <cmath>

#include "kernels/autograd.h"
#include "nn/linear/linear_work.h"

namespace keel::ops {
namespace {

/// Every chunk reads the weight twice and rewrites its gradient, so a chunk needs a few hundred rows to be
/// worth it. Beyond that, about 2^24 logits bound its memory, or for a large micro-batch an eighth of its rows.
std::int64_t most_rows_in_chunk(std::int64_t words, std::int64_t capacity) {
  return std::min(capacity, std::clamp<std::int64_t>(std::max((1 << 24) / words, capacity / 8), 256, 4096));
}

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

/// The output layer's work on a micro-batch, a chunk of its labelled rows at a time.
class OutputWork {
 public:
  OutputWork(const Pass& pass, const Tensor& x, const Linear& layer, const DeclaredObjective& objective)
      : pass_(pass),
        x_(x),
        layer_(layer),
        objective_(objective),
        weight_(layer.weight().spec),
        training_(pass.purpose == Purpose::train),
        lift_(training_ && x.scalar_type() == at::kHalf ? logit_gradient_lift(pass.loss_scale) : 1),
        // Tensor ranks must cut the same chunks, although their numbers of words may differ by one.
        most_rows_(most_rows_in_chunk(divide_up(weight_.shape[0], pass.mesh.tensor().size()), pass.batch.capacity)),
        x_gradient_(training_ ? pass.new_like(x).zero_() : Tensor()),
        hidden_(at::empty({most_rows_, x.size(1)}, pass.options)),
        statistics_(at::empty({2, most_rows_}, pass.options.dtype(at::kFloat))),
        logits_(at::empty({most_rows_, layer.outputs()}, pass.options)) {}

  /// Returns the gradient of x, in training.
  Tensor run() const {
    const std::int64_t labelled = pass_.batch.labelled_rows.size(0);
    for (std::int64_t first = 0; first < labelled; first += most_rows_) {
      const std::int64_t count = std::min(most_rows_, labelled - first);
      run_chunk(pass_.batch.labelled_rows.narrow(0, first, count), pass_.batch.targets.narrow(0, first, count));
    }
    return x_gradient_;
  }

 private:
  void run_chunk(const Tensor& rows, const Tensor& targets) const {
    Tensor hidden = hidden_.narrow(0, 0, rows.size(0));
    const Tensor logits = logits_.narrow(0, 0, rows.size(0));
    at::index_select_out(hidden, x_, 0, rows);
    const LinearWork work(pass_, layer_, most_rows_,
                          layer_.has_dropout() ? pass_.batch.dropout_keys.index_select(0, rows) : Tensor());
    work.forward(hidden, logits);
    score(logits, targets);
    if (!training_) return;

    if (lift_ != 1) hidden.mul_(1 / lift_);
    work.backward({.x = hidden, .out_gradient = logits, .x_gradient = hidden});
    if (lift_ != 1) hidden.mul_(1 / lift_);
    x_gradient_.index_copy_(0, rows, hidden);
  }

  /// Adds to the pass's sums. In training, replaces the logits by their gradients.
  void score(const Tensor& logits, const Tensor& targets) const {
    const double gradient_scale = training_ ? pass_.loss_scale * lift_ : 0;
    const Tensor own_gradient =
        objective_.needs_whole_logits(pass_)
            ? WholeLogits(pass_, objective_, most_rows_, weight_.shape[0]).measure(logits, targets, gradient_scale)
            : Tensor();
    const CrossEntropy tensors{.logits = logits,
                               .targets = targets.sub(weight_.box[0].begin),
                               .log_sum = statistics_[0].narrow(0, 0, logits.size(0)),
                               .target_logit = statistics_[1].narrow(0, 0, logits.size(0)),
                               .gradient_scale = own_gradient.defined() ? 0 : gradient_scale};
    Group& group = pass_.mesh.tensor();
    group.size() == 1 ? pass_.kernels.cross_entropy(tensors) : split_cross_entropy(pass_.kernels, group, tensors);
    if (group.rank() == 0)
      pass_.loss_sum.add_(tensors.log_sum.sub(tensors.target_logit).sum(pass_.loss_sum.scalar_type()));
    if (own_gradient.defined()) logits.copy_(own_gradient);
  }

  const Pass& pass_;
  const Tensor& x_;
  const Linear& layer_;
  const DeclaredObjective& objective_;
  const ParameterSpec& weight_;
  bool training_;
  double lift_;
  std::int64_t most_rows_;
  Tensor x_gradient_;
  // For one chunk.
  Tensor hidden_;
  Tensor statistics_;
  Tensor logits_;
};

}  // namespace

Tensor cross_entropy_of_projection(const Pass& pass, const Tensor& x, const Linear& layer,
                                   const DeclaredObjective& objective) {
  Operation operation({x});
  const Tensor x_gradient = OutputWork(pass, x, layer, objective).run();
  return operation.finish({at::empty({}, pass.options).zero_()},
                          [x_gradient](const Tensors& /*gradients*/) { return Tensors{x_gradient}; })[0];
}

}  // namespace keel::ops
