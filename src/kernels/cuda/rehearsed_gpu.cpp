#include <ATen/ops/empty.h>

#include "base/numbers.h"
#include "kernels/cuda/gpu.h"

namespace keel::cuda {
namespace {

Tensor on_meta(at::IntArrayRef shape, at::ScalarType dtype) {
  return at::empty(shape, at::TensorOptions(at::kMeta).dtype(dtype));
}

Tensor meta_like(const Tensor& x) { return on_meta(x.sizes(), x.scalar_type()); }

Tensor meta_in_order_of(const Tensor& x) { return meta_like(x.transpose(1, 2)).transpose(1, 2); }

/// Flash attention's shapes are those that mha_varlen_fwd and mha_varlen_bwd allocate, in PyTorch's flash_api.cpp.
class RehearsedGpu final : public Gpu {
 public:
  explicit RehearsedGpu(int architecture) : architecture_(architecture) {}

  at::Device where() const override { return at::kMeta; }
  int architecture() const override { return architecture_; }

  void launch(const Launch& /*launch*/) const override {}
  void launch_attention(const AttentionLaunch& /*launch*/) const override {}
  Tensor upload(const std::vector<std::int32_t>& numbers) const override {
    return on_meta({std::ssize(numbers)}, at::kInt);
  }
  void matmul_with_bias(const Product& /*product*/, const Tensor& /*bias*/) const override {}
  void matmul(const Tensor& /*a*/, const Tensor& /*b*/, const Tensor& /*out*/, bool /*accumulate*/) const override {}
  void fp8_matmul(const Fp8Rows& /*a*/, const Fp8Rows& /*b*/, const Tensor& /*out*/) const override {}

  FlashResult flash(const FlashCall& call) const override {
    const Tensor& query = call.inputs.query;
    return {meta_like(query), on_meta({query.size(1), query.size(0)}, at::kFloat)};
  }

  QueryKeyValue flash_backward(const FlashCall& call, const FlashResult& /*result*/,
                               const Tensor& /*out_gradient*/) const override {
    const auto& [query, key, value] = call.inputs;
    QueryKeyValue gradients{meta_like(query), meta_like(key), meta_like(value)};
    const std::int64_t heads = query.size(1);
    const std::int64_t head_size = query.size(2);
    const std::int64_t padded_rows = query.size(0) + 128 * (call.query_starts.numel() - 1);
    const Tensor row_sums = on_meta({heads, padded_rows}, at::kFloat);
    const Tensor query_sums =
        on_meta({padded_rows, heads, round_up(head_size, head_size <= 128 ? 32 : 64)}, at::kFloat);
    // Grouped queries first get a gradient of the keys and one of the values for each query head.
    const Tensor ungrouped = on_meta({heads == key.size(1) ? 0 : 2, key.size(0), heads, head_size}, key.scalar_type());
    return gradients;
  }

  FlashResult cudnn(const CudnnCall& call) const override {
    const Tensor& query = call.inputs.query;
    return {meta_in_order_of(query), on_meta({query.size(0), query.size(1), query.size(2), 1}, at::kFloat)};
  }

  /// cuDNN's front end asks for the first two workspaces. The third is inside cuDNN, so it is taken to be fp32.
  QueryKeyValue cudnn_backward(const CudnnCall& call, const FlashResult& result,
                               const Tensor& /*out_gradient*/) const override {
    const auto& [query, key, value] = call.inputs;
    QueryKeyValue gradients{meta_in_order_of(query), meta_in_order_of(key), meta_in_order_of(value)};
    const Tensor row_sums = meta_like(result.log_sum);
    const Tensor query_sums = on_meta(query.sizes(), at::kFloat);
    const Tensor ungrouped = on_meta({query.size(1) == key.size(1) ? 0 : 2, query.numel()}, at::kFloat);
    return gradients;
  }

 private:
  int architecture_;
};

}  // namespace

std::unique_ptr<Gpu> make_rehearsed_gpu(int architecture) { return std::make_unique<RehearsedGpu>(architecture); }

}  // namespace keel::cuda
