#pragma once

#include <cstdint>

// The kernels' plain settings, apart from kernels.h so that vector code need not include ATen.
namespace keel {

enum class NormKind { rms, layer };

/// `clamped_swiglu` is gpt-oss's: quick_gelu(min(x, limit)), whose multiplier counts as clamp(up, -limit, limit) + 1.
enum class Activation { silu, gelu, gelu_tanh, relu, quick_gelu, sigmoid, clamped_swiglu };

constexpr float swiglu_limit = 7;

/// quick_gelu(x) is x * sigmoid(this * x).
constexpr float quick_gelu_steepness = 1.702F;

/// A run of queries and the run of keys that it sees. Under a causal mask the last query lines up with
/// the last key: query i sees keys up to i + keys - queries, so keys >= queries. Segments never share
/// queries, but may share keys.
struct AttentionSegment {
  std::int64_t first_query = 0;
  std::int64_t queries = 0;
  std::int64_t first_key = 0;
  std::int64_t keys = 0;

  bool operator==(const AttentionSegment&) const = default;
};

/// One AdamW update with torch.optim.AdamW's arithmetic.
struct AdamWStep {
  double lr = 0;
  double beta1 = 0;
  double beta2 = 0;
  double eps = 0;
  double weight_decay = 0;
  std::int64_t count = 1;     ///< Updates so far, this one included.
  double gradient_scale = 1;  ///< Applied to the gradient first.
};

/// One SGD update with torch.optim.SGD's arithmetic.
struct SgdStep {
  double lr = 0;
  double momentum = 0;
  double weight_decay = 0;
  double gradient_scale = 1;
};

}  // namespace keel
