#include "kernels/cpu/workspace.h"

#include <ATen/ops/empty.h>

#include "base/numbers.h"

namespace keel::cpu {

Workspace::Workspace(Index parts, Index floats_per_part) : stride_(round_up(floats_per_part, line_floats)) {
  if (parts * stride_ == 0) return;
  const auto owner = std::make_shared<at::Tensor>(at::empty({parts, stride_}, at::kFloat));
  memory_ = {owner, owner->data_ptr<float>()};
}

}  // namespace keel::cpu
