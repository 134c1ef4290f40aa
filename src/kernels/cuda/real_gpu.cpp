#include <ATen/Context.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>
#include <ATen/ops/_scaled_mm.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>

#include <algorithm>

#include "base/error.h"
#include "kernels/cuda/cuda_kernels.h"
#include "kernels/cuda/device/attention.h"
#include "kernels/cuda/device/launch.h"
#include "kernels/cuda/gpu.h"

#ifdef KEEL_WITH_CUDA
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#endif

namespace keel {
namespace cuda {
namespace {

// Only these need CUDA's headers, so every build compiles the calls of ATen below.
#ifdef KEEL_WITH_CUDA
constexpr bool is_built_in = true;

std::string name_of(int index) { return name_of_gpu(index); }

int architecture_of(int index) {
  const int architecture = architecture_of_gpu(index);
  if (architecture == 0) throw failure("cannot read the compute capability of GPU {}. Check the driver.", index);
  return architecture;
}

void launch_on_current_stream(const auto& launch, at::Device device) {
  const c10::cuda::CUDAGuard guard(device);
  if (const char* complaint = launch_on_gpu(launch, c10::cuda::getCurrentCUDAStream(device.index()).stream()))
    throw failure("a CUDA kernel could not be started: {}. Try kernels=portable.", complaint);
}
#else
constexpr bool is_built_in = false;

std::string name_of(int /*index*/) { return {}; }

int architecture_of(int /*index*/) { return 0; }

void launch_on_current_stream(const auto& /*launch*/, at::Device /*device*/) {
  throw failure("this keel was built without its CUDA kernels. Build it with `make cuda`.");
}
#endif

std::optional<std::int64_t> left_window(const FlashCall& call) {
  return call.keys_to_the_left >= 0 ? std::optional(call.keys_to_the_left) : std::nullopt;
}

std::optional<std::int64_t> right_window(const FlashCall& call) {
  return call.keys_to_the_left >= 0 ? std::optional<std::int64_t>(0) : std::nullopt;
}

class RealGpu final : public Gpu {
 public:
  explicit RealGpu(at::Device device) : device_(device), architecture_(architecture_of(device.index())) {
    // By default cuBLAS may add the parts of a long product in 16 bits.
    at::globalContext().setAllowBF16ReductionCuBLAS(false);
    at::globalContext().setAllowFP16ReductionCuBLAS(false);
  }

  at::Device where() const override { return device_; }
  int architecture() const override { return architecture_; }

  void launch(const Launch& launch) const override { launch_on_current_stream(launch, device_); }
  void launch_attention(const AttentionLaunch& launch) const override { launch_on_current_stream(launch, device_); }

  Tensor upload(const std::vector<std::int32_t>& numbers) const override {
    // LibTorch does not hand pinned memory out again before the copies from it have ended.
    const Tensor pinned = at::empty({std::ssize(numbers)}, at::TensorOptions(at::kInt).pinned_memory(true));
    std::ranges::copy(numbers, pinned.data_ptr<std::int32_t>());
    return pinned.to(device_, at::kInt, /*non_blocking=*/true);
  }

  void matmul_with_bias(const Product& product, const Tensor& bias) const override {
    // ATen adds a vector in cuBLASLt's epilogue. Where cuBLASLt declines, it copies it to `out` and adds to that.
    Tensor result = product.out;
    at::addmm_out(result, bias, product.a, product.b);
  }

  void matmul(const Tensor& a, const Tensor& b, const Tensor& out, bool accumulate) const override {
    const int beta = accumulate ? 1 : 0;
    if (out.scalar_type() == a.scalar_type()) {
      out.addmm_(a, b, beta);
    } else {
      Tensor result = out;
      at::addmm_out(result, /*self=*/out, a, b, /*out_dtype=*/at::kFloat, beta, /*alpha=*/1);
    }
  }

  void fp8_matmul(const Fp8Rows& a, const Fp8Rows& b, const Tensor& out) const override {
    Tensor result = out;
    // Fast accumulation keeps a whole sum in fewer bits than fp32's, so its error grows with the sum's length.
    at::_scaled_mm_out(result, a.values, b.values.t(), a.scales.unsqueeze(1), b.scales.unsqueeze(0),
                       /*bias=*/std::nullopt, /*scale_result=*/std::nullopt, at::kBFloat16, /*use_fast_accum=*/false);
  }

  FlashResult flash(const FlashCall& call) const override {
    const auto& [query, key, value] = call.inputs;
    const auto results = at::_flash_attention_forward(
        query, key, value, call.query_starts, call.key_starts, call.most_queries, call.most_keys, /*dropout_p=*/0,
        call.causal, /*return_debug_mask=*/false, call.scale, left_window(call), right_window(call));
    return {std::get<0>(results), std::get<1>(results)};
  }

  QueryKeyValue flash_backward(const FlashCall& call, const FlashResult& result,
                               const Tensor& out_gradient) const override {
    const auto& [query, key, value] = call.inputs;
    const Tensor unread = at::empty({2}, query.options().dtype(at::kUInt64));
    const auto results = at::_flash_attention_backward(
        out_gradient, query, key, value, result.out, result.log_sum, call.query_starts, call.key_starts,
        call.most_queries, call.most_keys, /*dropout_p=*/0, call.causal, /*rng_state=*/unread, /*unused=*/unread,
        call.scale, left_window(call), right_window(call));
    return {std::get<0>(results), std::get<1>(results), std::get<2>(results)};
  }

  FlashResult cudnn(const CudnnCall& call) const override {
    const auto& [query, key, value] = call.inputs;
    const auto results = at::_scaled_dot_product_cudnn_attention(
        query, key, value, /*attn_bias=*/std::nullopt, /*compute_log_sumexp=*/true, /*dropout_p=*/0, /*is_causal=*/true,
        /*return_debug_mask=*/false, call.scale);
    return {std::get<0>(results), std::get<1>(results)};
  }

  QueryKeyValue cudnn_backward(const CudnnCall& call, const FlashResult& result,
                               const Tensor& out_gradient) const override {
    const auto& [query, key, value] = call.inputs;
    const Tensor unread = at::empty({}, query.options().dtype(at::kLong));
    const auto results = at::_scaled_dot_product_cudnn_attention_backward(
        out_gradient, query, key, value, result.out, result.log_sum, /*philox_seed=*/unread, /*philox_offset=*/unread,
        /*attn_bias=*/{}, /*cum_seq_q=*/{}, /*cum_seq_k=*/{}, query.size(2), key.size(2), /*dropout_p=*/0,
        /*is_causal=*/true, call.scale);
    return {std::get<0>(results), std::get<1>(results), std::get<2>(results)};
  }

 private:
  at::Device device_;
  int architecture_;
};

}  // namespace

std::unique_ptr<Gpu> make_real_gpu(at::Device device) { return std::make_unique<RealGpu>(device); }

}  // namespace cuda

bool has_cuda_kernels() { return cuda::is_built_in; }

std::string cuda_device_name(int index) { return cuda::name_of(index); }

int cuda_architecture(int index) { return cuda::architecture_of(index); }

}  // namespace keel
