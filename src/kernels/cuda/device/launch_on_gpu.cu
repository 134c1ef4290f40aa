#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "kernels/cuda/device/gpu_team.h"
#include "kernels/cuda/device/launch.h"

namespace keel::cuda {
namespace {

/// Teams of up to a warp share blocks of this size.
constexpr int shared_block_threads = 256;

struct CudaThread {
  KEEL_DEVICE unsigned block() const { return blockIdx.x; }
  KEEL_DEVICE unsigned teams_in_block() const { return blockDim.y; }
  KEEL_DEVICE unsigned team_in_block() const { return threadIdx.y; }
  KEEL_DEVICE unsigned team_size() const { return blockDim.x; }
  KEEL_DEVICE unsigned place_in_team() const { return threadIdx.x; }

  KEEL_DEVICE void sync_block() const { __syncthreads(); }
  KEEL_DEVICE void sync_lanes(unsigned mask) const { __syncwarp(mask); }
  KEEL_DEVICE unsigned swap(unsigned mask, unsigned word, unsigned distance) const {
    return __shfl_xor_sync(mask, word, distance);
  }
  KEEL_DEVICE unsigned from_first(unsigned mask, unsigned word, unsigned width) const {
    return __shfl_sync(mask, word, 0, width);
  }
  KEEL_DEVICE unsigned* shared_memory() const {
    __shared__ unsigned words[shared_words];
    return words;
  }
};

template <typename T, int N, typename Kernel>
__global__ void __launch_bounds__(most_team_threads) run_teams(const Kernel kernel, Index teams) {
  const GpuTeam<CudaThread> team{};
  if (team.index() < teams) kernel.template run<T, N>(team);
}

struct StartOnGpu {
  dim3 blocks;
  dim3 threads;
  Index teams;
  cudaStream_t stream;

  template <typename T, int N, typename Kernel>
  void operator()(const Kernel& kernel) const {
    run_teams<T, N, Kernel><<<blocks, threads, 0, stream>>>(kernel, teams);
  }
};

}  // namespace

const char* launch_on_gpu(const Launch& launch, void* stream) {
  const int teams_in_block = launch.threads > warp_threads ? 1 : shared_block_threads / launch.threads;
  const Index blocks = (launch.teams + teams_in_block - 1) / teams_in_block;
  if (blocks > INT32_MAX) return "too many blocks";
  dispatch<__nv_bfloat16, __half>(launch, StartOnGpu{dim3(blocks), dim3(launch.threads, teams_in_block), launch.teams,
                                                     static_cast<cudaStream_t>(stream)});
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

std::string name_of_gpu(int index) {
  cudaDeviceProp properties{};
  cudaGetDeviceProperties(&properties, index);
  return properties.name;
}

int architecture_of_gpu(int index) {
  int major = 0;
  int minor = 0;
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, index);
  cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, index);
  return 10 * major + minor;
}

}  // namespace keel::cuda
