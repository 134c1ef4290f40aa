#include <array>

#include "config/run_config.h"
#include "data/side_inputs/modality.h"

namespace keel {

std::span<const Modality> modalities() {
  // Video-LLaVA puts videos before images.
  static constexpr std::array all{
      Modality{"video", "a", 1, "model.vision_tower", "data.video_dir", &DataConfig::video_dir, "data.video_processor",
               &DataConfig::video_processor},
      Modality{"image", "an", 0, "model.vision_tower", "data.image_dir", &DataConfig::image_dir, "data.image_processor",
               &DataConfig::image_processor}};
  return all;
}

}  // namespace keel
