#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstring>

#include "kernels/cuda/device/attention.h"

namespace keel::cuda {
namespace {

/// What tiles.h asks of a block, as one of its threads sees it.
template <typename T>
struct CudaBlock {
  static constexpr bool is_bf16 = std::is_same_v<T, __nv_bfloat16>;

  template <typename Value>
  struct PerThread {
    Value value;

    KEEL_DEVICE Value& operator[](int /*thread*/) { return value; }
    KEEL_DEVICE const Value& operator[](int /*thread*/) const { return value; }
  };

  KEEL_DEVICE static int thread() {
    __builtin_assume(threadIdx.x < block_threads);
    return static_cast<int>(threadIdx.x);
  }
  KEEL_DEVICE static unsigned address_in_shared(const void* pointer) {
    return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
  }

  KEEL_DEVICE Index index() const { return blockIdx.x; }
  KEEL_DEVICE void each(const auto& work) const { work(thread()); }

  template <typename Memory>
  KEEL_DEVICE Memory& shared() const {
    extern __shared__ uint4 memory[];
    return *reinterpret_cast<Memory*>(memory);
  }

  KEEL_DEVICE void fetch(void* to, const void* from, bool is_present) const {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(address_in_shared(to)), "l"(__cvta_generic_to_global(from)), "r"(is_present ? 16 : 0)
                 : "memory");
  }

  KEEL_DEVICE void barrier() const {
    asm volatile("cp.async.wait_all;" : : : "memory");
    __syncthreads();
  }

  template <bool Transposes>
  KEEL_DEVICE PerThread<Fragment> matrices(const auto& row_named_by) const {
    const unsigned row = address_in_shared(row_named_by(thread()));
    Fragment x;
    if constexpr (Transposes) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                   : "r"(row));
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                   : "r"(row));
    }
    return {x};
  }

  KEEL_DEVICE void multiply_add(PerThread<Floats<4>>& sums, const PerThread<Fragment>& left,
                                const PerThread<Fragment>& right, int half) const {
    Floats<4>& c = sums.value;
    const Fragment& a = left.value;
    const Fragment& b = right.value;
#define KEEL_MMA(type)                                                                \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[2 * half]), "r"(b[2 * half + 1]))
    if constexpr (is_bf16) {
      KEEL_MMA("bf16");
    } else {
      KEEL_MMA("f16");
    }
#undef KEEL_MMA
  }

  KEEL_DEVICE PerThread<Floats<2>> swap(const PerThread<Floats<2>>& own, int distance) const {
    return {{__shfl_xor_sync(0xffffffff, own.value[0], distance), __shfl_xor_sync(0xffffffff, own.value[1], distance)}};
  }

  KEEL_DEVICE static std::uint32_t narrow(float low, float high) {
    const auto pair = [&] {
      if constexpr (is_bf16) {
        return __floats2bfloat162_rn(low, high);
      } else {
        return __floats2half2_rn(low, high);
      }
    }();
    std::uint32_t word = 0;
    ::memcpy(&word, &pair, sizeof(word));
    return word;
  }

  KEEL_DEVICE static Floats<2> widen(std::uint32_t word) {
    Pack<T, 2> pair;
    ::memcpy(static_cast<void*>(&pair), &word, sizeof(word));
    return {static_cast<float>(pair.values[0]), static_cast<float>(pair.values[1])};
  }
};

template <typename T, int Width, typename Kernel>
__global__ void __launch_bounds__(block_threads) run_blocks(const __grid_constant__ Kernel kernel) {
#if __CUDA_ARCH__ >= 800
  CudaBlock<T> block;
  kernel.template run<Width>(block);
#endif
}

struct StartBlocks {
  dim3 blocks;
  cudaStream_t stream;

  template <typename T, int Width, typename Kernel>
  void operator()(const Kernel& kernel) const {
    constexpr int bytes = sizeof(typename Kernel::template Memory<Width>);
    static_assert(bytes <= 99 << 10);
    cudaFuncSetAttribute(run_blocks<T, Width, Kernel>, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
    run_blocks<T, Width, Kernel><<<blocks, block_threads, bytes, stream>>>(kernel);
  }
};

}  // namespace

const char* launch_on_gpu(const AttentionLaunch& launch, void* stream) {
  if (launch.blocks > INT32_MAX) return "too many blocks";
  dispatch<__nv_bfloat16, __half>(launch, StartBlocks{dim3(launch.blocks), static_cast<cudaStream_t>(stream)});
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

}  // namespace keel::cuda
