#pragma once

#include "data/side_inputs/side_input_type.h"
#include "models/vision/processor_config.h"
#include "models/vision/qwen_vl/vision_config.h"

namespace keel {

/// The least and the most pixels that a processor allows.
std::pair<std::int64_t, std::int64_t> read_areas(const HfConfig& processor, QwenVersion version, bool is_video);

/// What Qwen's processor for images, or for videos, does to a file.
class QwenPreprocessing {
 public:
  QwenPreprocessing(const HfConfig& processor, const QwenVision& vision, bool is_video, const DataConfig& data);

  LoadedInput load(const std::string& path) const;
  /// Stands for all that decides a file's tokens.
  const std::string& fingerprint() const { return fingerprint_; }

 private:
  /// The frames that are taken of a video that has `count`, at `rate` a second.
  struct Timing {
    std::int64_t count = 1;
    double rate = 0;
    std::vector<std::int64_t> taken = {0};
  };

  void read_frame_choice(const HfConfig& processor);
  bool is_qwen3_video() const { return is_video_ && version_ == QwenVersion::three; }

  // These three throw what makes a file unusable.
  std::vector<std::int64_t> choose_frames(std::int64_t count, double rate) const;
  PictureSize size_for(PictureSize given, std::int64_t frames) const;
  /// Sets the tokens, the grids and the captions.
  void lay_out(PictureSize size, const Timing& timing, LoadedInput& loaded) const;
  /// Of each frame or, in a Qwen3 video, of all together.
  std::int64_t most_pixels_for(std::int64_t frames) const;

  QwenVersion version_;
  Patching patching_;
  std::int64_t positions_per_second_;
  bool is_video_;
  std::int64_t most_decoded_pixels_;
  std::optional<std::int64_t> most_tokens_;
  Normalisation normalisation_;
  Resampling resampling_;
  bool resizes_;
  std::int64_t least_pixels_ = 0;
  std::int64_t most_pixels_ = 0;
  std::optional<std::int64_t> token_cap_;  // `max_video_tokens`, if `cap_pixels_per_frame` is set
  bool samples_frames_ = false;
  std::optional<std::int64_t> frame_count_;
  std::optional<double> frame_rate_;
  std::int64_t least_frames_ = 0;
  std::int64_t most_frames_ = 0;
  std::string fingerprint_;
};

}  // namespace keel
