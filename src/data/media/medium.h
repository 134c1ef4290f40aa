#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/numbers.h"

namespace keel {

enum class MediumKind { image, video };

constexpr const char* name_of(MediumKind kind) { return kind == MediumKind::image ? "image" : "video"; }

/// An image or a video in a sample.
struct Medium {
  MediumKind kind = MediumKind::image;
  std::string path;
  Range tokens;              ///< Those that stand for it. Truncation may have taken the last ones.
  std::uint64_t digest = 0;  ///< Of the file.
};

/// From a byte to a tower's input, for red, green and blue.
struct Normalisation {
  std::array<float, 3> scale{1, 1, 1};
  std::array<float, 3> offset{};
};

/// A medium's frames, at the size that a tower takes.
struct Pixels {
  std::vector<std::uint8_t> rgb;  ///< [frames, side, side, 3]
  Normalisation normalisation;

  float value(std::int64_t pixel, std::int64_t channel) const {
    return static_cast<float>(rgb[3 * pixel + channel]) * normalisation.scale[channel] + normalisation.offset[channel];
  }
};

enum class Resampling { bilinear, bicubic };

/// How files of one kind become a model's tokens, as its image processor would have it.
struct MediumFormat {
  std::int64_t side = 0;
  std::int64_t frames = 1;
  std::int64_t tokens = 0;
  std::optional<std::int64_t> token_id;  ///< Of its placeholder, in records of token ids.

  /// If set, the picture is first padded to a square with this colour.
  std::optional<std::array<std::uint8_t, 3>> padding;
  // It is then resized so that its shorter edge has this length, or else to this size, or else not at all.
  std::int64_t shortest_edge = 0;
  std::int64_t width = 0;
  std::int64_t height = 0;
  Resampling resampling = Resampling::bicubic;
  Normalisation normalisation;  ///< Of the middle `side` x `side` pixels.

  std::optional<std::string> folder;  ///< Where paths start.
  std::int64_t most_pixels = 0;       ///< In a frame of the file.
};

/// Empty for a model of text alone.
using MediaFormats = std::map<MediumKind, MediumFormat>;

}  // namespace keel
