#include <ATen/ops/zeros.h>

#include <cmath>

#include "nn/box.h"
#include "optim/optimizer.h"
#include "optim/rules.h"

namespace keel {
namespace {

constexpr double least_square = 1e-30;
constexpr double least_weight_size = 1e-3;

OptimizerConfig without_momentum(OptimizerConfig config) {
  config.momentum = 0;
  return config;
}

/// Clipping and the guards need the norm of the whole gradient before any weight changes, and the gradient is never
/// whole. So the first pass has only measured it, and a second computes it again.
void apply_in_second_pass(const UpdateSteps& steps, const UpdateSettings& settings) { steps.in_another_pass(settings); }

class Lomo : public TensorOptimizer {
 public:
  explicit Lomo(const OptimizerConfig& config) : TensorOptimizer(make_sgd(without_momentum(config))) {}

  UpdatePolicy policy() const final {
    return {.keeps_gradients = false, .keeps_master_weights = false, .update = apply_in_second_pass};
  }
};

/// A matrix's columns, or all dimensions but the first of a tensor that has more.
template <typename Dimensions>
Dimensions columns_of(const Dimensions& all) {
  return {all.begin() + 1, all.end()};
}

/// Gives a chunk's gradient over the root of its running mean square, in a new tensor.
using Whitening = std::function<Tensor(const Chunk&)>;

/// `share_of_new` is this gradient's weight in the running mean.
Whitening advance_variance(const TensorShare& share, double gradient_scale, double share_of_new) {
  share.for_each_chunk({.state = ChunkUse::change}, [&](const Chunk& chunk) {
    const Tensor squares = chunk.gradient.mul(gradient_scale).square_().add_(least_square);
    chunk.state[0].mul_(1 - share_of_new).add_(squares, share_of_new);
  });
  return [=](const Chunk& chunk) { return chunk.gradient.mul(gradient_scale).div_(chunk.state[0].sqrt()); };
}

/// Likewise for a matrix, whose mean square is taken to be the product of a row's and a column's, over the whole's.
Whitening advance_factors(const TensorShare& share, double gradient_scale, double share_of_new) {
  const Tensor& rows = share.summaries()[0];
  const Tensor& columns = share.summaries()[1];
  const Tensor sums = at::zeros({rows.numel() + columns.numel()}, rows.options());
  const Tensor row_sums = sums.narrow(0, 0, rows.numel());
  const Tensor column_sums = sums.narrow(0, rows.numel(), columns.numel()).view(columns.sizes());
  share.for_each_chunk({}, [&](const Chunk& chunk) {
    if (!chunk.counts) return;
    const Tensor squares = chunk.gradient.mul(gradient_scale).square_();
    box_in(row_sums, {chunk.box[0]}).add_(squares.flatten(1).sum(1));
    box_in(column_sums, columns_of(chunk.box)).add_(squares.sum(0));
  });
  share.sum(sums);
  rows.mul_(1 - share_of_new).add_(row_sums.div_(columns.numel()).add_(least_square), share_of_new);
  columns.mul_(1 - share_of_new).add_(column_sums.div_(rows.numel()).add_(least_square), share_of_new);

  Shape upright(share.facts().shape.size(), 1);
  upright[0] = rows.numel();
  // They are applied one at a time, as the product of two unused lines' factors may be out of range.
  const Tensor of_rows = rows.div(rows.mean()).rsqrt_().mul_(gradient_scale).view(upright);
  return [of_rows, of_columns = columns.rsqrt()](const Chunk& chunk) {
    return chunk.gradient.mul(box_in(of_rows, {chunk.box[0]})).mul_(box_in(of_columns, columns_of(chunk.box)));
  };
}

class AdaLomo final : public Lomo {
 public:
  explicit AdaLomo(const OptimizerConfig& config) : Lomo(config), config_(config) {}

  std::optional<TensorState> state_for(const TensorFacts& tensor) const override {
    if (tensor.shape.size() == 1) return TensorState{.elementwise = {"variance"}};
    return TensorState{.summaries = {{"rows", Shape{tensor.shape[0]}}, {"columns", columns_of(tensor.shape)}}};
  }

  void update_tensor(const Kernels& kernels, const UpdateSettings& settings, const TensorShare& share) const override {
    const Shape& shape = share.facts().shape;
    const bool is_matrix = shape.size() > 1;
    const Whitening whiten = (is_matrix ? advance_factors : advance_variance)(
        share, settings.gradient_scale, std::pow(static_cast<double>(settings.count), -0.8));

    const Tensor sizes = at::zeros({2}, share.options().dtype(share.total_type()));
    const Tensor weight_size = sizes[0];
    const Tensor direction_size = sizes[1];
    share.for_each_chunk({.weights = ChunkUse::read, .state = ChunkUse::read}, [&](const Chunk& chunk) {
      if (!chunk.counts) return;
      kernels.add_sum_of_squares(chunk.weights, weight_size);
      kernels.add_sum_of_squares(whiten(chunk), direction_size);
    });
    share.sum(sizes);
    sizes.div_(volume(whole_box(shape))).sqrt_();

    const Tensor rate = weight_size.clamp_min(least_weight_size).mul_(settings.lr);
    const Tensor kept = rate.mul(-decay_for(config_, settings, is_matrix)).add_(1);
    const Tensor step = rate.div(direction_size.clamp_min(1));
    share.for_each_chunk({.weights = ChunkUse::change, .state = ChunkUse::read},
                         [&](const Chunk& chunk) { chunk.weights.mul_(kept).sub_(whiten(chunk).mul_(step)); });
  }

 private:
  OptimizerConfig config_;
};

}  // namespace

std::unique_ptr<Optimizer> make_lomo(const OptimizerConfig& config) { return std::make_unique<Lomo>(config); }
std::unique_ptr<Optimizer> make_adalomo(const OptimizerConfig& config) { return std::make_unique<AdaLomo>(config); }

}  // namespace keel
