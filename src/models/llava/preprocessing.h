#pragma once

#include "base/files.h"
#include "data/media/pixel_format.h"
#include "nn/architecture/hf_config.h"

namespace keel {

constexpr const char* joint_processor_file = "processor_config.json";
constexpr const char* processor_file(bool is_video) {
  return is_video ? "video_preprocessor_config.json" : "preprocessor_config.json";
}

/// The settings of the image or video processor in a model's or a tower's folder, as transformers 4 or 5 saves them.
std::optional<HfConfig> find_processor(const fs::path& folder, bool is_video);

/// Completes a format that has a tower's sizes with what such a processor does. With none, that is what CLIP's does.
PixelFormat read_pixel_format(const std::optional<HfConfig>& processor, PixelFormat format);

}  // namespace keel
