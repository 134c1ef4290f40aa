#pragma once

#include <vector>

#include "checkpoint/formats/safetensors.h"

namespace keel {

struct TorchTensor {
  SafetensorsEntry entry;
  Shape strides;  ///< In elements. Empty if it is contiguous.
};

/// The tensors of a state dict that torch.save wrote, as a zip or in the format before PyTorch 1.6, after checking
/// that the file holds all of their data. The dict may be the `module` of a larger one. Nothing in the file is run.
std::vector<TorchTensor> read_torch_file(const fs::path& path);

}  // namespace keel
