#pragma once

#include <vector>

#include "nn/linear/grouped_linear.h"
#include "nn/linear/linear.h"

namespace keel {

class LinearWork;

/// The experts that a rank holds of one layer. Each is down(activation(gate(x)) * up(x)).
struct HeldExperts {
  Range numbers;
  std::int64_t all = 0;
  Activation activation = Activation::silu;
  GroupedLinear gate_up;
  GroupedLinear down;
};

/// Runs a rank's experts on the tokens that chose them. Those assignments are sorted by expert and taken a chunk at a
/// time, so no token is dropped and the memory does not depend on the routing.
class ExpertWork {
 public:
  /// `choices` and `weights` are [tokens, top]. It waits for the device, to learn each expert's number of tokens.
  /// With `saves`, it keeps activations for pass_back().
  ExpertWork(const Pass& pass, const HeldExperts& held, const Tensor& choices, const Tensor& weights, bool saves);

  /// Adds the experts' weighted results for x [tokens, hidden] to `out`.
  void run(const Tensor& x, const Tensor& out) const;
  /// Adds to `x_gradient` and the experts' own, and returns the gradient of the weights. It spends what was saved.
  Tensor pass_back(const Tensor& x, const Tensor& out_gradient, const Tensor& x_gradient) const;

 private:
  struct Chunk {
    Range assignments;
    std::vector<GroupedLinear::Run> runs;  // whose rows count from its first
    /// Where its activations are saved. If they are not, they are computed again in the backward pass.
    std::optional<std::int64_t> saved_at;
  };

  struct Widened {
    Tensor both;  // [assignments, 2 * width]
    Tensor gate;  // and its halves
    Tensor up;
  };

  void cut_chunks(const std::vector<std::int64_t>& counts, std::int64_t saved_rows);
  Tensor scratch(std::int64_t width) const;
  /// Where the chunk's gate and up projections go.
  Widened widened_of(const Chunk& chunk) const;
  // A token's weight is applied before down_proj, and so to that one's bias apart.
  void add_biases(const Chunk& chunk, const Tensor& results) const;
  void pass_back_biases(const Chunk& chunk, const Tensor& gradient, const Tensor& weight_gradients) const;
  LinearWork work_of(const GroupedLinear& layer, const Chunk& chunk) const;

  const Pass& pass_;
  const HeldExperts& held_;
  std::int64_t top_;
  std::int64_t width_;
  // [tokens * top], by expert
  Tensor order_;  // each assignment's place in `choices`
  Tensor tokens_;
  Tensor weights_;
  Tensor bias_weights_;        // those over the number of tensor ranks, if down_proj has a bias
  std::vector<Chunk> chunks_;  // The saved ones come first.
  Tensor widened_;             // [saved rows, 2 * width]
};

}  // namespace keel
