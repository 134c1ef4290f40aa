#pragma once

#include <memory>
#include <vector>

#include "kernels/row_gap.h"

namespace keel::cuda {

struct AttentionLaunch;
struct Launch;

/// One call of ATen's variable-length flash attention. Sequence i has the queries from query_starts[i] to
/// query_starts[i + 1], and likewise its keys.
struct FlashCall {
  QueryKeyValue inputs;
  Tensor query_starts;  ///< [sequences + 1] int32
  Tensor key_starts;
  std::int64_t most_queries = 0;
  std::int64_t most_keys = 0;
  double scale = 1;
  bool causal = true;
  std::int64_t keys_to_the_left = -1;  ///< How many a query sees besides its own; -1 for all.
};

/// One call of cuDNN's causal attention. The inputs are views of [samples, heads, length, head_size].
struct CudnnCall {
  QueryKeyValue inputs;
  double scale = 1;
};

struct FlashResult {
  Tensor out;
  Tensor log_sum;  ///< fp32: [heads, queries], or from cuDNN [samples, heads, length, 1]
};

/// All that the back end asks of a GPU, so that the rest of it can be run and rehearsed without one.
class Gpu {
 public:
  virtual ~Gpu() = default;

  virtual at::Device where() const = 0;
  /// The compute capability, such as 90 for an H100.
  virtual int architecture() const = 0;

  virtual void launch(const Launch& launch) const = 0;
  virtual void launch_attention(const AttentionLaunch& launch) const = 0;
  /// Does not wait for the GPU.
  virtual Tensor upload(const std::vector<std::int32_t>& numbers) const = 0;
  /// Kernels::matmul_with_bias() in one cuBLASLt call. `out` is contiguous, and has the factors' dtype.
  virtual void matmul_with_bias(const Product& product, const Tensor& bias) const = 0;
  /// Kernels::matmul() in one cuBLAS call. `out` has the factors' dtype, or is fp32.
  virtual void matmul(const Tensor& a, const Tensor& b, const Tensor& out, bool accumulate) const = 0;
  /// Kernels::fp8_matmul() in one call, of all the rows of both. `out` is contiguous bf16.
  virtual void fp8_matmul(const Fp8Rows& a, const Fp8Rows& b, const Tensor& out) const = 0;
  virtual FlashResult flash(const FlashCall& call) const = 0;
  virtual QueryKeyValue flash_backward(const FlashCall& call, const FlashResult& result,
                                       const Tensor& out_gradient) const = 0;
  /// The results' dimensions lie in memory in the order of the inputs'.
  virtual FlashResult cudnn(const CudnnCall& call) const = 0;
  virtual QueryKeyValue cudnn_backward(const CudnnCall& call, const FlashResult& result,
                                       const Tensor& out_gradient) const = 0;
};

std::unique_ptr<Gpu> make_real_gpu(at::Device device);
/// On host tensors. It runs keel's kernels, and stands in for ATen's, refusing what they would.
std::unique_ptr<Gpu> make_emulated_gpu(int architecture);
/// On Meta tensors. It allocates what ATen's kernels do.
std::unique_ptr<Gpu> make_rehearsed_gpu(int architecture);

/// Whether its first element lies on a multiple of 16 bytes. A Meta tensor's storage is taken to.
inline bool is_aligned(const Tensor& tensor) {
  const auto address = tensor.is_meta() ? static_cast<std::uintptr_t>(tensor.storage_offset()) * tensor.itemsize()
                                        : reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr());
  return address % 16 == 0;
}

/// Whether each row is contiguous, and starts on such an address if the rows' widths allow it.
inline bool has_aligned_rows(const Tensor& tensor) {
  const std::optional<std::int64_t> gap = row_gap(tensor);
  return gap && *gap * tensor.element_size() % 16 == 0 && is_aligned(tensor);
}

inline bool is_16_bit(at::ScalarType dtype) { return dtype == at::kBFloat16 || dtype == at::kHalf; }

}  // namespace keel::cuda
