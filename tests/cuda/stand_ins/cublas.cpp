// cuBLAS's products, checked against its manual's rules, and counted.
#ifdef KEEL_WITH_CUDA
#include <cublasLt.h>
#include <cublas_v2.h>
#include <dlfcn.h>

#include "machine.h"

using namespace keel::stand_ins;

struct cublasContext {
  int gpu = 0;
  cudaStream_t stream = nullptr;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
  cublasPointerMode_t pointers = CUBLAS_POINTER_MODE_HOST;
};

namespace {

template <typename Work>
cublasStatus_t blas_call(const char* name, const Work& work) {
  return Machine::attempt(name, work) ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

/// In columns, as it lies in memory.
struct Matrix {
  const void* data;
  cudaDataType type;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t leading;
  std::int64_t batch_stride = 0;
};

Matrix transposed_if(cublasOperation_t operation, Matrix matrix) {
  if (operation != CUBLAS_OP_N) std::swap(matrix.rows, matrix.columns);
  return matrix;
}

std::size_t element_bytes(cudaDataType type) {
  const std::map<cudaDataType, std::size_t> known{
      {CUDA_R_16F, 2}, {CUDA_R_16BF, 2}, {CUDA_R_32F, 4}, {CUDA_R_64F, 8}, {CUDA_R_8F_E4M3, 1}};
  require(known.contains(type), "the stand-in lacks type {}", static_cast<int>(type));
  return known.at(type);
}

/// The fastest 16-bit kernels need columns that start and end on a multiple of 16 bytes.
bool is_large_and_unaligned(const Matrix& a, const Matrix& b, const Matrix& c) {
  bool is_unaligned = false;
  for (const Matrix& matrix : {a, b, c}) {
    if (matrix.rows < 8 || matrix.columns < 8) return false;
    is_unaligned |=
        reinterpret_cast<std::uintptr_t>(matrix.data) % 16 != 0 || matrix.leading % 8 != 0 || matrix.rows % 8 != 0;
  }
  return is_unaligned && element_bytes(a.type) == 2;
}

void check_matrix(const Machine& machine, const char* name, const Matrix& matrix, std::int64_t batches) {
  const auto& [data, type, rows, columns, leading, batch_stride] = matrix;
  require(rows >= 0 && columns >= 0 && batches >= 0 && leading >= std::max<std::int64_t>(rows, 1),
          "{} is {} x {} with a leading dimension of {}", name, rows, columns, leading);
  if (rows == 0 || columns == 0 || batches == 0) return;
  require(reinterpret_cast<std::uintptr_t>(data) % element_bytes(type) == 0, "{} is misaligned", name);
  const std::int64_t elements = (batches - 1) * batch_stride + (columns - 1) * leading + rows;
  machine.require_on_gpu(name, data, elements * element_bytes(type), Machine::thread().gpu);
}

void multiply(Machine& machine, cudaStream_t stream, const Matrix& a, const Matrix& b, const Matrix& c,
              std::int64_t batches) {
  machine.stream_to_launch_on(stream);
  const bool is_fp8 = a.type == CUDA_R_8F_E4M3;
  const bool widens = c.type == (is_fp8 ? CUDA_R_16BF : CUDA_R_32F) && element_bytes(a.type) <= 2;
  for (const Matrix& matrix : {a, b, c}) {
    const bool is_aligned = reinterpret_cast<std::uintptr_t>(matrix.data) % 16 == 0 &&
                            matrix.leading * element_bytes(matrix.type) % 16 == 0;
    require(!is_fp8 || is_aligned, "a column of an FP8 product does not start on a multiple of 16 bytes");
  }
  require(a.type == b.type && (c.type == a.type || widens), "types {} and {} cannot give type {}",
          static_cast<int>(a.type), static_cast<int>(b.type), static_cast<int>(c.type));
  if (is_large_and_unaligned(a, b, c)) machine.count("unaligned products");
  check_matrix(machine, "A", a, batches);
  check_matrix(machine, "B", b, batches);
  check_matrix(machine, "C", c, batches);
  machine.count("products");
  if (is_fp8) machine.count("FP8 products");
}

/// The real library keeps cuBLASLt's descriptions, for which it needs no GPU.
template <typename Value>
Value attribute_of(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t attribute) {
  void* const library = ::dlopen(fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR).c_str(), RTLD_LAZY | RTLD_NOLOAD);
  const auto read = reinterpret_cast<decltype(&cublasLtMatrixLayoutGetAttribute)>(
      ::dlsym(library, "cublasLtMatrixLayoutGetAttribute"));
  Value value{};
  std::size_t written = 0;
  require(read(layout, attribute, &value, sizeof(value), &written) == CUBLAS_STATUS_SUCCESS, "a layout is unreadable");
  return value;
}

Matrix matrix_of(const void* data, cublasLtMatrixLayout_t layout) {
  return {data,
          attribute_of<cudaDataType>(layout, CUBLASLT_MATRIX_LAYOUT_TYPE),
          attribute_of<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_ROWS),
          attribute_of<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_COLS),
          attribute_of<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_LD),
          attribute_of<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)};
}

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return blas_call(__func__, [&](Machine& machine) { *handle = new cublasContext{.gpu = machine.use_gpu()}; });
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return blas_call(__func__, [&](Machine&) { delete handle; });
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return blas_call(__func__, [&](Machine& machine) {
    require(machine.stream(stream).gpu == handle->gpu, "the stream is not of the handle's GPU");
    handle->stream = stream;
  });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  return blas_call(__func__,
                   [&](Machine& machine) { machine.require_on_gpu("the workspace", workspace, bytes, handle->gpu); });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return blas_call(__func__, [&](Machine&) { handle->math = mode; });
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* mode) {
  return blas_call(__func__, [&](Machine&) { *mode = handle->math; });
}

cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode) {
  return blas_call(__func__, [&](Machine&) { handle->pointers = mode; });
}

cublasStatus_t cublasGetPointerMode(cublasHandle_t handle, cublasPointerMode_t* mode) {
  return blas_call(__func__, [&](Machine&) { *mode = handle->pointers; });
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b, int m,
                                          int n, int k, const void* /*alpha*/, const void* a, cudaDataType a_type,
                                          int lda, long long a_stride, const void* b, cudaDataType b_type, int ldb,
                                          long long b_stride, const void* /*beta*/, void* c, cudaDataType c_type,
                                          int ldc, long long c_stride, int batches, cublasComputeType_t /*sum_type*/,
                                          cublasGemmAlgo_t /*algorithm*/) {
  return blas_call("a cuBLAS product", [&](Machine& machine) {
    multiply(machine, handle->stream, transposed_if(on_a, {a, a_type, m, k, lda, a_stride}),
             transposed_if(on_b, {b, b_type, k, n, ldb, b_stride}), {c, c_type, m, n, ldc, c_stride}, batches);
  });
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b, int m, int n, int k,
                            const void* alpha, const void* a, cudaDataType a_type, int lda, const void* b,
                            cudaDataType b_type, int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            cublasComputeType_t sum_type, cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx(handle, on_a, on_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta, c,
                                    c_type, ldc, 0, 1, sum_type, algorithm);
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b, int m,
                                         int n, int k, const float* alpha, const float* a, int lda, long long a_stride,
                                         const float* b, int ldb, long long b_stride, const float* beta, float* c,
                                         int ldc, long long c_stride, int batches) {
  return cublasGemmStridedBatchedEx(handle, on_a, on_b, m, n, k, alpha, a, CUDA_R_32F, lda, a_stride, b, CUDA_R_32F,
                                    ldb, b_stride, beta, c, CUDA_R_32F, ldc, c_stride, batches, CUBLAS_COMPUTE_32F,
                                    CUBLAS_GEMM_DEFAULT);
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b, int m, int n, int k,
                           const float* alpha, const float* a, int lda, const float* b, int ldb, const float* beta,
                           float* c, int ldc) {
  return cublasSgemmStridedBatched(handle, on_a, on_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1);
}

cublasStatus_t cublasSgemv(cublasHandle_t handle, cublasOperation_t on_a, int m, int n, const float* /*alpha*/,
                           const float* a, int lda, const float* x, int x_step, const float* /*beta*/, float* y,
                           int y_step) {
  const bool is_plain = on_a == CUBLAS_OP_N;
  return blas_call(__func__, [&](Machine& machine) {
    multiply(machine, handle->stream, {a, CUDA_R_32F, m, n, lda}, {x, CUDA_R_32F, 1, is_plain ? n : m, x_step},
             {y, CUDA_R_32F, 1, is_plain ? m : n, y_step}, 1);
  });
}

cublasStatus_t cublasSdot(cublasHandle_t handle, int n, const float* x, int x_step, const float* y, int y_step,
                          float* result) {
  return blas_call(__func__, [&](Machine& machine) {
    multiply(machine, handle->stream, {x, CUDA_R_32F, 1, n, x_step}, {y, CUDA_R_32F, 1, n, y_step},
             {result, CUDA_R_32F, 1, 1, 1}, 1);
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*product*/,
                                              cublasLtMatrixLayout_t /*a*/, cublasLtMatrixLayout_t /*b*/,
                                              cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
                                              cublasLtMatmulPreference_t /*preference*/, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t results[], int* found) {
  results[0] = {};
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*product*/, const void* /*alpha*/,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* /*beta*/, const void* /*c*/,
                              cublasLtMatrixLayout_t /*c_layout*/, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* /*algorithm*/, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  return blas_call(__func__, [&](Machine& machine) {
    machine.require_on_gpu("the workspace", workspace, workspace_bytes, Machine::thread().gpu);
    multiply(machine, stream, matrix_of(a, a_layout), matrix_of(b, b_layout), matrix_of(d, d_layout),
             attribute_of<std::int32_t>(d_layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT));
  });
}
#endif
