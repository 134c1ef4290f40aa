// What a run needs to train on GPUs that hold no values: the device `stand_in` and the transform `count_updates`.
#include <ATen/record_function.h>
#include <c10/core/CachingDeviceAllocator.h>

#include "keel/device.h"
#include "kernels/cuda/trials.h"
#include "stand_ins/script.h"

namespace keel::stand_ins {
namespace {

/// The start-up check would find zeros everywhere. Its calls are still made, and more, for ATen to check.
std::unique_ptr<Kernels> make_uncompared_kernels(at::Device device, at::ScalarType dtype, Reporter& /*reporter*/) {
  std::unique_ptr<Kernels> kernels = cuda::make_back_end(cuda::make_real_gpu(device));
  for (const cuda::Trial& trial : cuda::trials()) {
    for (const cuda::TrialSize& size : cuda::thorough_sizes()) {
      cuda::TrialTensors tensors(device, dtype, size);
      trial.play(*kernels, tensors);
    }
  }
  c10::getDeviceAllocator(device.type())->emptyCache();
  return kernels;
}

/// A layer of experts reads its counts of tokens, and would do nothing with zeros. Each is 1 instead. The launches and
/// the memory are the same for any counts that fit in one round.
std::unique_ptr<at::ObserverContext> answer_counts(const at::RecordFunction& call) {
  if (std::string_view(call.name()) != "aten::copy_") return nullptr;
  const auto inputs = call.inputs();
  const Tensor& counts = inputs[1].toTensor();
  if (!counts.is_cuda() || counts.scalar_type() != at::kLong || !inputs[0].toTensor().is_cpu()) return nullptr;
  const std::vector<std::int64_t> ones(counts.numel(), 1);
  keel_stand_ins_answer(counts.const_data_ptr(), ones.data(), ones.size());
  return nullptr;
}

/// Each grouped product starts a stretch of the counts, so that they show one layer's launches. A stretch has the
/// product's number in the process.
std::unique_ptr<at::ObserverContext> mark_grouped_products(const at::RecordFunction& call) {
  static int products = 0;
  if (std::string_view(call.name()) == "aten::_grouped_mm")
    keel_stand_ins_begin(fmt::format("product {}", products++).c_str());
  return nullptr;
}

DeviceKind stand_in_for(const DeviceKind& cuda) {
  DeviceKind kind = cuda;
  kind.is_automatic = false;
  kind.make_kernels = make_uncompared_kernels;
  kind.open = [open = cuda.open](at::Device device) {
    open(device);
    at::addGlobalCallback(
        at::RecordFunctionCallback(answer_counts).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
    if (std::getenv("KEEL_STAND_INS_MARK_PRODUCTS") != nullptr)
      at::addGlobalCallback(at::RecordFunctionCallback(mark_grouped_products).scopes({at::RecordScope::FUNCTION}));
  };
  kind.close = [close = cuda.close] {
    if (close) close();
    keel_stand_ins_begin("closed");
  };
  return kind;
}

void count_updates(std::vector<Sample>& /*samples*/, const BatchContext& context) {
  if (context.step > 0) keel_stand_ins_begin(fmt::format("update {}", context.step).c_str());
}

}  // namespace
}  // namespace keel::stand_ins

KEEL_PLUGIN(registry, options) {
  registry.add("stand_in", keel::stand_ins::stand_in_for(*registry.find<keel::DeviceKind>("cuda")));
  registry.add("count_updates", keel::BatchTransform{keel::stand_ins::count_updates});
}
