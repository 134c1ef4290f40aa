#include <ATen/Context.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "comm/transport.h"
#include "device/accelerator.h"
#include "kernels/cuda/cuda_kernels.h"

namespace keel {
namespace {

bool has_cuda() { return c10::impl::hasDeviceGuardImpl(at::kCUDA); }

int count_gpus() {
  return has_cuda() ? static_cast<unsigned char>(c10::impl::getDeviceGuardImpl(at::kCUDA)->deviceCount()) : 0;
}

bool gpus_have_bf16() {
  constexpr int ampere = 80;
  for (int index = 0; index < count_gpus(); ++index) {
    if (cuda_architecture(index) < ampere) return false;
  }
  return true;
}

std::string explain_missing_gpus() {
  return has_cuda() ? "no GPU is visible. Check the driver and CUDA_VISIBLE_DEVICES"
                    : "this keel was built for CPUs. Build it with `make cuda`";
}

}  // namespace

void add_built_in_devices(Registry& registry) {
  registry.add("cuda", DeviceKind{.type = at::kCUDA,
                                  .noun = "GPU",
                                  .visibility_variable = "CUDA_VISIBLE_DEVICES",
                                  .count = count_gpus,
                                  .explain_absence = explain_missing_gpus,
                                  // Until then the allocator refuses to give its figures.
                                  .open = [](at::Device /*gpu*/) { at::globalContext().lazyInitDevice(at::kCUDA); },
                                  .connect = connect_nccl,
                                  .make_kernels = has_cuda_kernels() ? make_cuda_kernels : nullptr,
                                  .has_bf16 = gpus_have_bf16,
                                  .kernels_take_strides = true});
}

}  // namespace keel
