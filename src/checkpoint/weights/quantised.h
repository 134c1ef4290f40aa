#pragma once

#include "checkpoint/weights/found_tensor.h"

namespace keel {

/// Gives each weight in FP8 or MXFP4 its `decode`, and takes its scales out. The config says how large FP8's blocks
/// are.
void unpack_quantised(FoundTensors& found, const fs::path& config_file);

}  // namespace keel
