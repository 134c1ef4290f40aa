#pragma once

#include <memory>
#include <vector>

#include "base/numbers.h"
#include "kernels/cuda/gpu.h"

namespace keel::cuda {

/// What every fused attention needs.
bool suits_tensor_cores(const Attention& attention, const QueryKeyValue& inputs, int architecture);
/// Whether ATen's flash attention can do it, both forward and backward.
bool suits_flash_attention(const Attention& attention, const QueryKeyValue& inputs, int architecture);

/// Segments as calls of flash attention, whose sequences must follow each other in the queries and in the keys.
struct FlashLayout {
  struct Call {
    Range queries;
    Range keys;          ///< Rows of the keys or, if the layout gathers, the part of `numbers` that lists those rows.
    Range query_starts;  ///< In `numbers`, like key_starts.
    Range key_starts;
    std::int64_t most_queries = 0;
    std::int64_t most_keys = 0;
  };

  std::vector<Call> calls;
  bool gathers = false;  ///< Segments share keys or leave some over, so each call takes copies.
  std::vector<std::int32_t> numbers;
};

/// No call has more keys than there are, or more sequences than most_sequences(), which bounds its workspace.
FlashLayout lay_out(std::vector<AttentionSegment> segments, std::int64_t queries, std::int64_t keys);

/// The backward pass pads each sequence by 128 rows, in fp32. This keeps the padding to about the queries' size.
constexpr std::int64_t most_sequences(std::int64_t queries) {
  return std::clamp<std::int64_t>(queries / 128, 16, 4096);
}

/// Kernels::attend() and attend_backward(), for what suits flash attention.
class FlashAttention {
 public:
  /// `kernels` turns the gradients back.
  FlashAttention(const Gpu& gpu, const Kernels& kernels) : gpu_(gpu), kernels_(kernels) {}

  void forward(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out, const Tensor& log_sum);
  void backward(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out, const Tensor& log_sum,
                const Tensor& out_gradient, const QueryKeyValue& gradients);

 private:
  struct Uploaded {
    std::vector<AttentionSegment> segments;
    std::int64_t keys = 0;
    FlashLayout layout;
    Tensor numbers;

    FlashCall call(const FlashLayout::Call& part, const Attention& attention, const QueryKeyValue& inputs) const;
  };

  std::shared_ptr<const Uploaded> prepare(const Attention& attention, const QueryKeyValue& inputs);

  const Gpu& gpu_;
  const Kernels& kernels_;
  std::shared_ptr<const Uploaded> last_;  // All layers of a micro-batch have the same segments.
};

}  // namespace keel::cuda
