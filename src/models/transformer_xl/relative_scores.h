#pragma once

#include <vector>

#include "nn/parameter.h"
#include "nn/pass.h"

namespace keel::ops {

/// All are [rows, heads * head_size].
struct RelativeInputs {
  Tensor query;
  Features key;
  Features value;
  Tensor by_distance;  ///< A key for each distance from 0. A query sees no further back than it has rows.
  /// Optional: what precedes the first documents of the batch's windows.
  Tensor memory_key;
  Tensor memory_value;
  const Pass* memory_pass = nullptr;
  std::vector<Range> memory_of_window;
};

struct RelativeSettings {
  // [heads, head_size]: added to the queries for their products with the keys, and with the distances.
  Parameter* content_bias = nullptr;
  Parameter* distance_bias = nullptr;
  double dropout = 0;
  std::uint32_t dropout_site = 0;
};

/// Transformer-XL's causal attention within each document. It computes in fp32, a chunk of queries at a time, and
/// saves no scores.
Tensor attend_by_distance(const Pass& pass, const RelativeSettings& settings, const RelativeInputs& inputs);

}  // namespace keel::ops
