#include "kernels/cpu/workspace.h"

#include <ATen/ops/empty.h>

#include "base/numbers.h"

namespace keel::cpu {

Workspace::Workspace(Crew crew, Index parts, Index floats_per_part) : stride_(round_up(floats_per_part, line_floats)) {
  if (parts * stride_ == 0) return;
  const auto options = at::TensorOptions(crew.rehearses ? at::kMeta : at::kCPU).dtype(at::kFloat);
  const auto owner = std::make_shared<at::Tensor>(at::empty({parts, stride_}, options));
  memory_ = {owner, owner->data_ptr<float>()};
}

}  // namespace keel::cpu
