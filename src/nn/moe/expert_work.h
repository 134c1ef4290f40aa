#pragma once

#include <vector>

#include "nn/linear/grouped_work.h"

namespace keel {

/// The experts that a rank holds of one layer. Each is down(activation(gate(x)) * up(x)).
struct HeldExperts {
  Range numbers;
  std::int64_t all = 0;
  Activation activation = Activation::silu;
  GroupedLinear gate_up;
  GroupedLinear down;
};

/// What a rank is made ready for: a quarter more than its even share.
constexpr std::int64_t with_slack(std::int64_t even_share) { return even_share + even_share / 4; }

/// The tensors of the experts' backward pass, with a row for each token.
struct ExpertBackward {
  Saved x;  ///< Asked for as late as can be, as it may still be arriving.
  Tensor out_gradient;
  Tensor x_gradient;        ///< Overwritten
  Tensor weight_gradients;  ///< [rows, top] fp32, overwritten; 0 for other ranks' experts
  /// Optional. It is called once those two are complete, before the experts' own gradients are.
  std::function<void()> on_written;
};

/// Runs a rank's experts on the tokens that chose them. A token is copied for each of its experts, and the copies are
/// sorted by expert and taken a chunk at a time, so no token is dropped and the memory does not depend on the routing.
class ExpertWork {
 public:
  struct Sizes {
    std::int64_t rows = 0;    ///< The most tokens at a time.
    std::int64_t tokens = 0;  ///< Under an even load, the work is that of all the copies of so many tokens.
    std::int64_t top = 0;
  };

  /// With `saves`, run() keeps activations for pass_back().
  ExpertWork(const Pass& pass, const HeldExperts& held, Sizes sizes, bool saves);

  /// Turns to the tokens of the first `rows` of `routes`, and forgets what was saved. It waits for the device, unless
  /// the products are grouped there and any routing fits in one chunk.
  void sort(const Tensor& routes, std::int64_t rows);
  /// Overwrites `out` with the weighted sum of the experts' results for x [tokens, hidden].
  void run(const Tensor& x, const Tensor& out);
  /// Adds to the experts' gradients. It spends what was saved, and computes the rest again.
  void pass_back(const ExpertBackward& tensors);

 private:
  struct Chunk {
    Range copies;
    std::vector<GroupedLinear::Run> runs;  // whose rows count from its first
  };

  void cut_into_runs(const std::vector<std::int64_t>& counts);
  void cut_evenly(std::int64_t copies);
  bool is_saved(const Chunk& chunk) const { return chunk.copies.end <= saved_rows_; }
  ExpertRows rows_of(const Chunk& chunk) const;
  Tensor scratch(std::int64_t width) const;
  /// For the result of a product. Undefined if that makes its own, as in the next.
  Tensor place_for(std::int64_t width) const { return groups_on_device_ ? Tensor() : scratch(width); }
  /// For the results of gate_proj and up_proj.
  Tensor place_in_saved(const Chunk& chunk) const;
  Tensor gather(const Tensor& x, const Chunk& chunk, const Tensor& buffer) const;
  Tensor activate(const Chunk& chunk, const Tensor& gate_up, const Tensor& buffer) const;
  // A token's weight is applied before down_proj, and so to that one's bias apart.
  void add_biases(const Chunk& chunk, const Tensor& results) const;
  void pass_back_biases(const Chunk& chunk, const Tensor& gradient, const Tensor& weight_gradients) const;

  const Pass& pass_;
  const ExpertKernels& kernels_;
  const HeldExperts& held_;
  std::int64_t tokens_;
  std::int64_t width_;
  bool groups_on_device_;
  Permutation sorted_;
  std::int64_t chunk_rows_;
  std::int64_t saved_rows_;
  Tensor bias_weights_;        // [copies, 1]: the weights over the number of tensor ranks, if down_proj has a bias
  std::vector<Chunk> chunks_;  // The saved ones come first.
  Tensor saved_;               // [rows, 2 * width]
  bool has_run_ = false;       // since sort()
};

}  // namespace keel
