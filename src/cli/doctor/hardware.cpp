#include "kernels/cpu/targets.h"
// Highway must see the list of targets first.
#include <dlfcn.h>
#include <fmt/format.h>
#include <hwy/targets.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <map>

#include "base/parallel.h"
#include "base/text.h"
#include "cli/doctor/findings.h"

namespace keel {
namespace {

/// The first value that /proc/cpuinfo gives for one of the keys.
std::string processor_field(const std::vector<std::string>& keys) {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const std::size_t colon = line.find(": ");
    if (colon != std::string::npos && std::ranges::any_of(keys, [&](auto& key) { return line.starts_with(key); }))
      return line.substr(colon + 2);
  }
  return "unknown";
}

std::string instruction_sets() {
  const std::vector<std::string> present = split(processor_field({"flags", "Features"}), ' ');
  std::vector<std::string> useful{"sse2",     "avx2",  "fma",     "f16c", "avx512f", "avx512_bf16", "avx512_fp16",
                                  "amx_bf16", "asimd", "asimdhp", "bf16", "sve",     "sve2"};
  std::erase_if(useful, [&](const std::string& name) { return std::ranges::count(present, name) == 0; });
  // The lowest bit is the best target.
  const std::int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
  const std::int64_t best = targets & -targets;
  return fmt::format("{}; the kernels use {}", join(useful, " "), best == HWY_AVX3 ? "AVX-512" : hwy::TargetName(best));
}

/// CUDA is asked by name, so that a build for CPUs can report on it too. True if the call exists and succeeds.
template <typename... Arguments>
bool call_cuda(void* library, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(library, name));
  return function != nullptr && function(arguments...) == 0;
}

std::string cuda_series(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

std::string list_gpus(void* driver) {
  int count = 0;
  if (!call_cuda(driver, "cuInit", 0U) || !call_cuda(driver, "cuDeviceGetCount", &count) || count == 0) return "";
  std::map<std::string, int> kinds;
  for (int index = 0; index < count; ++index) {
    int device = 0;
    std::array<char, 256> name{};
    std::size_t bytes = 0;
    call_cuda(driver, "cuDeviceGet", &device, index);
    call_cuda(driver, "cuDeviceGetName", name.data(), static_cast<int>(name.size()) - 1, device);
    call_cuda(driver, "cuDeviceTotalMem_v2", &bytes, device);
    ++kinds[fmt::format("{} of {}", name.data(), format_bytes(static_cast<std::int64_t>(bytes)))];
  }
  std::vector<std::string> parts;
  parts.reserve(kinds.size());
  for (const auto& [kind, number] : kinds) parts.push_back(fmt::format("{} x {}", number, kind));
  return join(parts, ", ");
}

void examine_gpus(Findings& findings) {
  int runtime = 0;
  int nccl = 0;
  int supported = 0;
  const bool has_runtime = call_cuda(RTLD_DEFAULT, "cudaRuntimeGetVersion", &runtime);
  findings.facts.push_back({"CUDA", has_runtime ? cuda_series(runtime) : "not in use", true});
  if (call_cuda(RTLD_DEFAULT, "ncclGetVersion", &nccl))
    findings.facts.push_back({"NCCL", fmt::format("{}.{}.{}", nccl / 10000, nccl / 100 % 100, nccl % 100), true});

  void* driver = ::dlopen("libcuda.so.1", RTLD_LAZY);
  if (driver == nullptr || !call_cuda(driver, "cuDriverGetVersion", &supported)) {
    findings.facts.push_back({"GPUs", "none: there is no NVIDIA driver"});
    return;
  }
  const std::string gpus = list_gpus(driver);
  findings.facts.push_back({"GPU driver", "for CUDA up to " + cuda_series(supported)});
  findings.facts.push_back({"GPUs", gpus.empty()  ? "none visible"
                                    : has_runtime ? gpus
                                                  : gpus + "; only the build of `make cuda` can use them"});
  // Within one major version an older driver works.
  if (has_runtime && supported / 1000 < runtime / 1000) {
    findings.problems.push_back(fmt::format(
        "keel uses CUDA {}, but the driver supports only {}. Update the driver, or build keel with a LibTorch for CUDA "
        "{}.",
        cuda_series(runtime), cuda_series(supported), supported / 1000));
  }
}

}  // namespace

void examine_hardware(Findings& findings) {
  findings.facts.push_back({"Processor", fmt::format("{}, {}", processor_field({"model name", "CPU part"}),
                                                     counted(available_cores(), "core"))});
  findings.facts.push_back({"Instruction sets", instruction_sets()});
  findings.facts.push_back({"Memory", format_bytes(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE))});
  examine_gpus(findings);
}

}  // namespace keel
