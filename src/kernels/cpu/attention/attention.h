#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "kernels/cpu/attention/tile_products.h"
#include "kernels/cpu/gemm/gemm.h"
#include "kernels/kernel_types.h"

namespace keel::cpu {

/// The arguments that Kernels::attend and Kernels::attend_backward share.
struct AttentionProblem {
  std::span<const AttentionSegment> segments;
  Index heads = 0;
  Index kv_heads = 0;
  Index head_size = 0;
  float scale = 1;
  float soft_cap = 0;
  bool causal = true;
  Index window = 0;
  double dropout_rate = 0;
  std::uint32_t first_site = 0;  ///< The dropout site plus the first head's index.
  const std::int64_t* row_keys = nullptr;
  StridedArray query;
  StridedArray key;
  StridedArray value;
  Array out;
  float* log_sum = nullptr;
  Units units;
  std::unique_ptr<TileProducts> products = units.tiles != nullptr
                                               ? make_amx_products(*units.tiles, head_size, out.storage)
                                           : units.pairs ? make_pair_products(head_size)
                                                         : make_vector_products(head_size);

  Index group_size() const { return heads / kv_heads; }
  Index key_width() const { return kv_heads * head_size; }
};

/// fp32, added to.
struct AttentionGradients {
  StridedArray query;
  StridedArray key;
  StridedArray value;
};

void attend(const AttentionProblem& problem, Crew crew);

void attend_backward(const AttentionProblem& problem, Array out_gradient, const AttentionGradients& gradients,
                     Crew crew);

}  // namespace keel::cpu
