#include <ATen/ops/empty.h>

#include <algorithm>

#include "base/error.h"
#include "kernels/cuda/device/attention.h"
#include "kernels/cuda/device/launch.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/parts.h"

namespace keel::cuda {
namespace {

void require(bool condition, const char* what) {
  if (!condition) throw failure("a GPU would refuse or misread this call of ATen, which needs {}", what);
}

/// What flash attention would make of the call, after the checks that it makes or takes for granted.
Attention as_attention(const FlashCall& call) {
  const auto& [query, key, value] = call.inputs;
  for (const Tensor& x : {query, key, value}) {
    require(is_16_bit(x.scalar_type()), "16-bit inputs");
    require(x.size(2) % 8 == 0 && x.size(2) <= 256, "a head size of up to 256 that divides by 8");
    require(has_aligned_rows(x), "inputs whose rows are aligned and contiguous");
  }
  require(call.query_starts.numel() > 1 && call.key_starts.numel() == call.query_starts.numel(), "a sequence");
  require(call.most_queries > 1, "max_q above 1 to keep the log-sum's layout");
  const auto* query_starts = call.query_starts.data_ptr<std::int32_t>();
  const auto* key_starts = call.key_starts.data_ptr<std::int32_t>();
  const std::int64_t sequences = call.query_starts.numel() - 1;
  require(query_starts[0] == 0 && query_starts[sequences] == query.size(0), "sequences that cover the queries");
  require(key_starts[0] == 0 && key_starts[sequences] == key.size(0), "sequences that cover the keys");
  Attention attention{.scale = call.scale, .causal = call.causal, .window = call.keys_to_the_left + 1};
  require(call.causal || attention.window == 0, "no window unless it is causal");
  for (std::int64_t i = 0; i < sequences; ++i) {
    const AttentionSegment segment{query_starts[i], query_starts[i + 1] - query_starts[i], key_starts[i],
                                   key_starts[i + 1] - key_starts[i]};
    require(segment.queries > 0 && segment.queries <= call.most_queries, "from 1 to max_q queries in a sequence");
    require(segment.keys > 0 && segment.keys <= call.most_keys, "from 1 to max_k keys in a sequence");
    attention.segments.push_back(segment);
  }
  return attention;
}

/// [samples, heads, length, width] as contiguous [rows, heads, width].
Tensor flat_rows(const Tensor& x) {
  require(x.dim() == 4 && x.stride(3) == 1 && is_aligned(x), "four dimensions, of which the last is contiguous");
  return x.transpose(1, 2).flatten(0, 1).contiguous();
}

Tensor in_samples(const CudnnCall& call, const Tensor& x) {
  return x.unflatten(0, {call.inputs.query.size(0), -1}).transpose(1, 2);
}

/// The same for cuDNN, with its inputs.
std::pair<Attention, QueryKeyValue> as_attention(const CudnnCall& call) {
  const auto& [query, key, value] = call.inputs;
  require(is_16_bit(query.scalar_type()) && query.size(3) % 8 == 0 && query.size(3) <= 128,
          "16-bit heads of up to 128");
  const std::int64_t length = query.size(2);
  require(key.size(2) == length, "as many keys as queries, as its mask starts at the first of each");
  Attention attention{.scale = call.scale};
  for (std::int64_t i = 0; i < query.size(0); ++i)
    attention.segments.push_back({i * length, length, i * length, length});
  return {attention, {flat_rows(query), flat_rows(key), flat_rows(value)}};
}

class EmulatedGpu final : public Gpu {
 public:
  explicit EmulatedGpu(int architecture) : architecture_(architecture) {}

  at::Device where() const override { return at::kCPU; }
  int architecture() const override { return architecture_; }

  void launch(const Launch& launch) const override { launch_on_host(launch); }

  void launch_attention(const AttentionLaunch& launch) const override {
    require(architecture_ >= 80, "sm_80");
    launch_on_host(launch);
  }

  Tensor upload(const std::vector<std::int32_t>& numbers) const override {
    Tensor copy = at::empty({std::ssize(numbers)}, at::kInt);
    std::ranges::copy(numbers, copy.data_ptr<std::int32_t>());
    return copy;
  }

  void matmul_with_bias(const Product& product, const Tensor& bias) const override {
    const auto& [a, b, out] = product;
    require(out.is_contiguous() && bias.is_contiguous() && bias.dim() == 1, "a contiguous result and bias");
    require(out.scalar_type() == a.scalar_type() && bias.scalar_type() == a.scalar_type(), "one dtype");
    out.copy_(a.to(at::kFloat).mm(b.to(at::kFloat)).add_(bias));
  }

  void matmul(const Tensor& a, const Tensor& b, const Tensor& out, bool accumulate) const override {
    require(a.scalar_type() != at::kBFloat16 || out.scalar_type() != at::kFloat || architecture_ >= 80, "sm_80");
    portable_->matmul(a, b, out, accumulate);
  }

  void fp8_matmul(const Fp8Rows& a, const Fp8Rows& b, const Tensor& out) const override {
    require(architecture_ >= first_with_fp8, "sm_89");
    for (const Tensor& x : {a.values, a.scales, b.values, b.scales, out})
      require(x.is_contiguous() && is_aligned(x), "aligned and contiguous tensors");
    require(a.values.size(1) % 16 == 0 && b.values.size(0) % 16 == 0, "terms and columns that divide by 16");
    require(a.scales.numel() == out.size(0) && b.scales.numel() == out.size(1), "a scale for each row and column");
    require(out.scalar_type() == at::kBFloat16, "a bf16 result");
    portable_->fp8_matmul(a, b, out, /*accumulate=*/false);
  }

  FlashResult flash(const FlashCall& call) const override {
    require(architecture_ >= 80, "sm_80");
    const Tensor& query = call.inputs.query;
    const Tensor out = like(query);
    const Tensor log_sum = at::empty({query.size(0), query.size(1)}, at::kFloat);
    portable_->attend(as_attention(call), call.inputs, out, log_sum);
    return {out, log_sum.t().contiguous()};
  }

  QueryKeyValue flash_backward(const FlashCall& call, const FlashResult& result,
                               const Tensor& out_gradient) const override {
    require(result.log_sum.is_contiguous(), "a contiguous log-sum");
    require(is_aligned(result.out) && is_aligned(out_gradient), "aligned inputs");
    QueryKeyValue gradients{like(call.inputs.query), like(call.inputs.key), like(call.inputs.value)};
    portable_->attend_backward(as_attention(call), call.inputs, result.out, result.log_sum.t().contiguous(),
                               out_gradient, gradients);
    return gradients;
  }

  FlashResult cudnn(const CudnnCall& call) const override {
    const auto [attention, inputs] = as_attention(call);
    const Tensor out = like(inputs.query);
    const Tensor log_sum = at::empty({out.size(0), out.size(1)}, at::kFloat);
    portable_->attend(attention, inputs, out, log_sum);
    return {in_samples(call, out), in_samples(call, log_sum.unsqueeze(2)).contiguous()};
  }

  QueryKeyValue cudnn_backward(const CudnnCall& call, const FlashResult& result,
                               const Tensor& out_gradient) const override {
    require(result.log_sum.is_contiguous(), "a contiguous log-sum");
    const auto [attention, inputs] = as_attention(call);
    const QueryKeyValue gradients{like(inputs.query), like(inputs.key), like(inputs.value)};
    portable_->attend_backward(attention, inputs, flat_rows(result.out), flat_rows(result.log_sum).squeeze(2),
                               flat_rows(out_gradient), gradients);
    return {in_samples(call, gradients.query), in_samples(call, gradients.key), in_samples(call, gradients.value)};
  }

 private:
  static Tensor like(const Tensor& x) { return at::empty(x.sizes(), x.options()); }

  int architecture_;
  std::unique_ptr<Kernels> portable_ = make_portable_kernels();
};

}  // namespace

std::unique_ptr<Gpu> make_emulated_gpu(int architecture) { return std::make_unique<EmulatedGpu>(architecture); }

}  // namespace keel::cuda
