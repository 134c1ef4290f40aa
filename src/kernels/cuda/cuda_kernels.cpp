#include "kernels/cuda/cuda_kernels.h"

#include <fmt/format.h>

#include <array>

#include "kernels/cuda/attention/attention_back_end.h"
#include "kernels/cuda/back_end.h"
#include "kernels/cuda/trials.h"

namespace keel {

std::unique_ptr<Kernels> cuda::make_checked_back_end(const std::shared_ptr<const Gpu>& gpu, at::ScalarType dtype,
                                                     Reporter& reporter) {
  // Teams of part of a warp and of several warps, and then loads of single elements.
  const std::vector<TrialSize> sizes{{.rows = 41, .width = 64}, {.rows = 3, .width = 4176}, {.rows = 5, .width = 67}};
  Parts dropped;
  for (const Trial& trial : trials()) {
    // Without the parts that have failed, on which this one may lean.
    const std::unique_ptr<Kernels> candidate = make_back_end(gpu, dropped);
    const std::optional<std::string> fault = find_fault(trial, *candidate, gpu->where(), dtype, sizes);
    if (!fault) continue;
    dropped.insert(trial.part);
    reporter.warn(
        fmt::format("the CUDA kernel for {} failed its check ({}). A slower one is used instead, "
                    "and the plan counts its memory. Check this GPU and its driver.",
                    trial.name, *fault));
  }
  return make_back_end(gpu, dropped);
}

std::unique_ptr<Kernels> make_cuda_kernels(at::Device device, at::ScalarType dtype, Reporter& reporter) {
  constexpr int h100 = 90;
  return cuda::make_checked_back_end(device.is_cpu() ? cuda::make_emulated_gpu(h100) : cuda::make_real_gpu(device),
                                     dtype, reporter);
}

std::unique_ptr<Kernels> make_cuda_kernels_for_rehearsal(int architecture, const cuda::Parts& dropped) {
  return cuda::make_back_end(cuda::make_rehearsed_gpu(architecture), dropped);
}

double nominal_peak(std::string_view device_name, at::ScalarType dtype) {
  struct Card {
    std::string_view name;
    double fp32;  // without tensor cores, as keel does not use TF32
    double narrow;
  };
  // The first match counts. A MIG slice has an unknown share of its card.
  constexpr std::array cards{Card{" MIG ", 0, 0},
                             Card{"NVIDIA A100", 19.5e12, 312e12},
                             Card{"NVIDIA H100 PCIe", 51e12, 756e12},
                             Card{"NVIDIA H100 NVL", 60e12, 835e12},
                             Card{"NVIDIA H200 NVL", 60e12, 835e12},
                             Card{"NVIDIA H100", 67e12, 989e12},
                             Card{"NVIDIA H200", 67e12, 989e12}};
  for (const Card& card : cards) {
    if (device_name.find(card.name) != std::string_view::npos) return dtype == at::kFloat ? card.fp32 : card.narrow;
  }
  return 0;
}

cuda::AttentionKernel cuda_attention_kernel(const Attention& attention, const QueryKeyValue& inputs, int architecture,
                                            const cuda::Parts& dropped) {
  return cuda::choose_attention_kernel(attention, inputs, architecture, dropped);
}

}  // namespace keel
