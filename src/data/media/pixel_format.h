#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace keel {

/// From a byte to a tower's input, for red, green and blue.
struct Normalisation {
  std::array<float, 3> scale{1, 1, 1};
  std::array<float, 3> offset{};
};

struct PictureSize {
  std::int64_t width = 0;
  std::int64_t height = 0;
};

enum class Resampling { bilinear, bicubic };

/// How images or videos become a tower's input, as the model's processor would have it.
struct PixelFormat {
  bool is_video = false;
  std::int64_t side = 0;
  std::int64_t frames = 1;

  /// If set, the picture is first padded to a square with this colour.
  std::optional<std::array<std::uint8_t, 3>> padding;
  // It is then resized so that its shorter edge has this length, or else to this size, or else not at all.
  std::int64_t shortest_edge = 0;
  std::int64_t width = 0;
  std::int64_t height = 0;
  Resampling resampling = Resampling::bicubic;
  Normalisation normalisation;  ///< Of the middle `side` x `side` pixels.

  std::int64_t most_pixels = 0;  ///< In a frame of the file.
};

}  // namespace keel
