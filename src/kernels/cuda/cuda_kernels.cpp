#include "kernels/cuda/cuda_kernels.h"

#include <fmt/format.h>

#include "kernels/cuda/back_end.h"
#include "kernels/cuda/flash_attention.h"
#include "kernels/cuda/trials.h"

namespace keel {

std::unique_ptr<Kernels> cuda::make_checked_back_end(const std::shared_ptr<const Gpu>& gpu, at::ScalarType dtype,
                                                     Reporter& reporter) {
  // Teams of part of a warp and of several warps, and then loads of single elements.
  const std::vector<TrialSize> sizes{{.rows = 41, .width = 64}, {.rows = 3, .width = 4176}, {.rows = 5, .width = 67}};
  std::set<Part> dropped;
  for (const Trial& trial : trials()) {
    // Without the parts that have failed, on which this one may lean.
    const std::unique_ptr<Kernels> candidate = make_back_end(gpu, dropped);
    const std::optional<std::string> fault = find_fault(trial, *candidate, gpu->where(), dtype, sizes);
    if (!fault) continue;
    dropped.insert(trial.part);
    reporter.warn(
        fmt::format("the CUDA kernel for {} failed its check ({}). Its portable version is used instead, which is "
                    "slower and may take more memory than planned.",
                    trial.name, *fault));
  }
  return make_back_end(gpu, dropped);
}

std::unique_ptr<Kernels> make_cuda_kernels(at::Device device, at::ScalarType dtype, Reporter& reporter) {
  constexpr int h100 = 90;
  return cuda::make_checked_back_end(device.is_cpu() ? cuda::make_emulated_gpu(h100) : cuda::make_real_gpu(device),
                                     dtype, reporter);
}

std::unique_ptr<Kernels> make_cuda_kernels_for_rehearsal(int architecture) {
  return cuda::make_back_end(cuda::make_rehearsed_gpu(architecture));
}

bool cuda_fuses_attention(const Attention& attention, const QueryKeyValue& inputs, int architecture) {
  return cuda::suits_flash_attention(attention, inputs, architecture);
}

}  // namespace keel
