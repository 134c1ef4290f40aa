#pragma once

#include <optional>

#include "kernels/kernels.h"

// cuBLAS's fastest 16-bit kernels need each operand's lines to start on 16 bytes, and to be a multiple of 16 bytes
// long. The output layer pads its logits for the first, but has a weight row for each token and no more.
namespace keel::cuda {

/// A product as one that those kernels take, and one with the few rows, columns or terms that are left.
struct AlignedSplit {
  Product bulk;
  Product rest;
  bool share_the_result = false;  ///< The sum is what was cut.
};

/// Empty if the product is aligned as it is, or would not be after the cut.
std::optional<AlignedSplit> split_for_alignment(const Product& product);

}  // namespace keel::cuda
