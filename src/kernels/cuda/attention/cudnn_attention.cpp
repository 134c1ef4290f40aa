#include "kernels/cuda/attention/cudnn_attention.h"

#include <limits>

#include "kernels/cuda/attention/aten_results.h"

namespace keel::cuda {
namespace {

/// [rows, heads, width] as [samples, heads, length, width].
Tensor by_sample(const Attention& attention, const Tensor& x) {
  return x.unflatten(0, {std::ssize(attention.segments), -1}).transpose(1, 2);
}

Tensor by_row(const Tensor& x) { return x.transpose(1, 2).flatten(0, 1); }

CudnnCall cudnn_call(const Attention& attention, const QueryKeyValue& inputs) {
  return {{by_sample(attention, inputs.query), by_sample(attention, inputs.key), by_sample(attention, inputs.value)},
          attention.scale};
}

}  // namespace

bool suits_cudnn_attention(const Attention& attention, const QueryKeyValue& inputs, int architecture) {
  const auto& [query, key, value] = inputs;
  const std::int64_t samples = std::ssize(attention.segments);
  const std::int64_t length = query.size(0) / samples;
  for (std::int64_t i = 0; i < samples; ++i) {
    if (attention.segments[i] != AttentionSegment{i * length, length, i * length, length}) return false;
  }
  // Its backward pass reaches 4 GiB from the start of a tensor.
  const auto is_in_reach = [](const Tensor& x) {
    return x.size(0) * x.stride(0) <= std::numeric_limits<std::int32_t>::max();
  };
  return (architecture == 90 || architecture / 10 == 10) && (query.size(2) == 64 || query.size(2) == 128) &&
         length % cudnn_length_multiple == 0 && samples <= 65'535 && key.size(0) == query.size(0) && attention.causal &&
         (attention.window == 0 || attention.window >= length) && is_in_reach(query) && is_in_reach(key) &&
         is_in_reach(value);
}

void attend_by_cudnn(const Gpu& gpu, const Attention& attention, const QueryKeyValue& inputs, const Tensor& out,
                     const Tensor& log_sum) {
  adopt_or_copy(out, [&] {
    const FlashResult result = gpu.cudnn(cudnn_call(attention, inputs));
    by_sample(attention, log_sum.unsqueeze(2)).copy_(result.log_sum);
    return by_row(result.out);
  });
}

QueryKeyValue attend_backward_by_cudnn(const Gpu& gpu, const Attention& attention, const QueryKeyValue& inputs,
                                       const Tensor& out, const Tensor& log_sum, const Tensor& out_gradient) {
  const FlashResult result{by_sample(attention, out),
                           by_sample(attention, log_sum.unsqueeze(2)).clone(at::MemoryFormat::Contiguous)};
  const QueryKeyValue found =
      gpu.cudnn_backward(cudnn_call(attention, inputs), result, by_sample(attention, out_gradient));
  return {by_row(found.query), by_row(found.key), by_row(found.value)};
}

}  // namespace keel::cuda
