#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

// The border to the module that holds FFmpeg. Its libraries are slow to load, and a build may leave them out.
namespace keel {

/// RGB pixels that belong to another. The steps are in bytes, and turn the picture upright.
struct PictureView {
  const std::uint8_t* first = nullptr;
  std::int64_t width = 0;
  std::int64_t height = 0;
  std::int64_t step_right = 0;
  std::int64_t step_down = 0;
};

struct DecodeRequest {
  std::string path;
  bool is_video = false;
  /// For a video: the numbers of the frames to take, from how many it has and how many it shows in a second. If the
  /// count proves wrong, it is asked again and the taking starts over.
  std::function<std::vector<std::int64_t>(std::int64_t frames, double rate)> choose;
  std::int64_t most_pixels = 0;
  /// `i` is the frame's place among those chosen.
  std::function<void(std::int64_t i, const PictureView&)> take;
};

/// Sets `fault` to what is wrong with the file, if anything: a phrase such as "is cut short". Threads may call it at
/// once.
extern "C" [[gnu::visibility("default")]] void keel_decode_medium_v2(const DecodeRequest& request, std::string& fault);

}  // namespace keel
