#pragma once

#include "kernels/kernels.h"

namespace keel {

/// For a device's kernels that take only contiguous tensors. The portable kernels get the calls that have strided
/// rows, a norm's heads or a norm's gradient in place. Copies would take memory that no plan counts.
std::unique_ptr<Kernels> with_stride_fallback(std::unique_ptr<Kernels> own);

}  // namespace keel
