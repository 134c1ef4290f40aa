// Compares each part of the CUDA back end with its portable version, in every dtype, at a model's sizes and at the
// edges. `keel_gpu_kernels cpu` does so on the emulated GPU, and leaves the large sizes out.
#include <fmt/format.h>

#include <string_view>

#include "kernels/cuda/trials.h"

namespace keel::cuda {
namespace {

std::vector<TrialSize> sizes_for(Part part, bool on_gpu) {
  std::vector<TrialSize> sizes = thorough_sizes();
  if (!on_gpu) return sizes;
  sizes.push_back({.rows = 1031, .width = 1536});
  if (part == Part::cross_entropy)
    sizes.insert(sizes.end(), {{.rows = 9, .width = 151936}, {.rows = 9, .width = 50257}});
  // More rows than strips of columns, and more elements than the teams' first shares.
  if (part == Part::column_sums || part == Part::sum_of_squares) sizes.push_back({.rows = 12000, .width = 1536});
  return sizes;
}

int count_faults(bool on_gpu) {
  const std::shared_ptr<const Gpu> gpu = on_gpu ? make_real_gpu({at::kCUDA, 0}) : make_emulated_gpu(90);
  const std::unique_ptr<Kernels> kernels = make_back_end(gpu);
  fmt::print("{} sm_{}\n", on_gpu ? "On" : "Emulating", gpu->architecture());
  int faults = 0;
  for (const Trial& trial : trials()) {
    std::string verdict;
    for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16, at::kHalf}) {
      const auto fault = find_fault(trial, *kernels, gpu->where(), dtype, sizes_for(trial.part, on_gpu));
      if (fault) verdict += fmt::format(" FAILED in {}, {}.", c10::toString(dtype), *fault);
    }
    faults += verdict.empty() ? 0 : 1;
    fmt::print("{}:{}\n", trial.name, verdict.empty() ? " agrees" : verdict);
  }
  return faults;
}

}  // namespace
}  // namespace keel::cuda

int main(int count, char** arguments) try {
  const std::string_view device = count == 2 ? arguments[1] : "";
  if (device != "cuda" && device != "cpu") throw std::invalid_argument("usage: keel_gpu_kernels cuda|cpu");
  return keel::cuda::count_faults(device == "cuda") == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
