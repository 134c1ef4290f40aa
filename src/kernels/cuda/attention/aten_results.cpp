#include "kernels/cuda/attention/aten_results.h"

#include "base/error.h"

namespace keel::cuda {
namespace {

bool fills_its_storage(const Tensor& x) { return x.is_contiguous() && x.storage().nbytes() == x.nbytes(); }

}  // namespace

void adopt_or_copy(const Tensor& out, const std::function<Tensor()>& make) {
  // A micro-batch that is not full has spare rows, which keep its tensors at the planned sizes. So a rehearsal copies.
  if (out.is_meta() || !out.storage().resizable() || !fills_its_storage(out)) {
    const Tensor result = make();
    out.view(result.sizes()).copy_(result);
    return;
  }
  out.storage().set_data_ptr_noswap(c10::DataPtr(nullptr, out.device()));
  Tensor result = make();
  if (result.nbytes() != out.nbytes()) throw failure("ATen's attention gave a result of another size than its query");
  if (!fills_its_storage(result)) result = result.clone(at::MemoryFormat::Contiguous);
  out.storage().set_data_ptr_noswap(result.storage().set_data_ptr(c10::DataPtr(nullptr, out.device())));
}

void place_gradients(const Kernels& kernels, const Tensor& angles, const QueryKeyValue& found,
                     const QueryKeyValue& to) {
  for (const auto& [from, target] : {std::pair(found.query, to.query), std::pair(found.key, to.key)}) {
    if (angles.defined()) {
      kernels.rotary(from, angles, /*inverse=*/true, target);
    } else {
      target.copy_(from);
    }
  }
  to.value.copy_(found.value);
}

}  // namespace keel::cuda
