#pragma once

#include "keel/device.h"

namespace keel::simulator {

/// The portable kernels, but they refuse whatever a vendor's kernels for contiguous tensors would get wrong.
std::unique_ptr<Kernels> make_contiguous_kernels(at::Device device, at::ScalarType dtype, Reporter& reporter);

}  // namespace keel::simulator
