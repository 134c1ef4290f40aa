#pragma once

#include "base/files.h"
#include "data/media/pixel_format.h"
#include "nn/architecture/hf_config.h"

// The settings of a model's image and video processors, as transformers 4 or 5 saves them.
namespace keel {

constexpr const char* joint_processor_file = "processor_config.json";
constexpr const char* processor_file(bool is_video) {
  return is_video ? "video_preprocessor_config.json" : "preprocessor_config.json";
}

/// Those in a model's or a tower's folder, or else those in the JSON `usual`, with the run's changes.
HfConfig read_processor(const fs::path& folder, bool is_video, const DataConfig& data, std::string_view usual = "{}");

/// Call it once all the fields that have an effect have been read.
void refuse_unread_changes(const HfConfig& processor);

/// The defaults of `image_mean` and `image_std`.
struct Colours {
  std::array<double, 3> mean;
  std::array<double, 3> deviation;
};
constexpr Colours clip_colours{{0.48145466, 0.4578275, 0.40821073}, {0.26862954, 0.26130258, 0.27577711}};

Normalisation read_normalisation(const HfConfig& processor, const Colours& defaults);
Resampling read_resampling(const HfConfig& processor);

}  // namespace keel
