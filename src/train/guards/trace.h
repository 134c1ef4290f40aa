#pragma once

#include <optional>
#include <string>
#include <vector>

#include "train/batch_feed.h"

// Finding where a bad number comes from. All ranks make these calls, and get the same answers.
namespace keel {

/// Where a value first stopped being finite.
struct Fault {
  /// A sample's first token at which it did.
  struct Token {
    std::int64_t sample = 0;  ///< In the dataset.
    std::int64_t position = 0;
  };

  /// A fault in more samples is not one record's.
  static constexpr std::size_t few_samples = 4;

  int block = 0;
  Direction pass = Direction::forward;
  /// By sample. Empty if no row was at fault, but a sum over rows. The first rank, which reports, has them all. The
  /// others have one more than few_samples at most.
  std::vector<Token> tokens;
  std::string tensor;  ///< The weight, if nothing but its gradient was at fault.
  /// Whether those tokens cause it. Otherwise attention may have brought it from elsewhere in their samples.
  bool has_exact_tokens = false;
  std::size_t model = 0;  ///< That `block` is of, as a Trainer counts them.
};

/// Computes the batch's gradient again at `loss_scale`, looking at all that passes between blocks. Empty if the loss
/// and the gradient are finite. The gradients must be zero, and are left so.
std::optional<Fault> trace_fault(Trainer& trainer, const World& world, const FedBatch& batch, double loss_scale);

/// The block that holds most of the gradient, and the weight that holds most of the block's.
struct GradientShare {
  int block = 0;
  std::string tensor;
  double share = 0;  ///< The block's, of the squared norm.
};

/// Of the gradient that the engine holds. If that is not finite, it is the last block in which it is not.
GradientShare largest_gradient(const Engine& engine, const World& world);

}  // namespace keel
