#pragma once

#include "models/vision/processor_config.h"

namespace keel {

/// Completes a format that has a tower's sizes with what a processor like CLIP's does.
PixelFormat read_pixel_format(const HfConfig& processor, PixelFormat format);

}  // namespace keel
