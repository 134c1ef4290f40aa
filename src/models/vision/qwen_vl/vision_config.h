#pragma once

#include "models/vision/qwen_vl/tower.h"
#include "nn/vision/media_block.h"

namespace keel {

enum class QwenVersion { two_and_a_half, three };

/// What a `vision_config` says.
struct QwenVision {
  QwenVersion version = QwenVersion::three;
  QwenTowerSpec tower;
  std::int64_t positions_per_second = 0;  ///< Of a Qwen2.5-VL video.
  MediaBlockSpec block;
};

/// The name of the features that DeepStack adds after the language model's layer of that number.
std::string deepstack_name(std::int64_t layer);

/// `prefix` is the tower's in the model's files, and `hidden` the language model's width.
QwenVision read_qwen2_5_vision(const HfConfig& config, const std::string& prefix, std::int64_t hidden);
/// `taps` are the layers whose features DeepStack takes.
QwenVision read_qwen3_vision(const HfConfig& config, const std::string& prefix, std::int64_t hidden,
                             const std::vector<std::int64_t>& taps);

}  // namespace keel
