#pragma once

#include "data/media/pixel_format.h"
#include "data/side_inputs/side_input_type.h"

namespace keel {

/// The frames of an image or a video, at the size that a tower takes.
struct Pixels final : SideData {
  std::vector<std::uint8_t> rgb;  ///< [frames, side, side, 3]
  Normalisation normalisation;

  float value(std::int64_t pixel, std::int64_t channel) const {
    return static_cast<float>(rgb[3 * pixel + channel]) * normalisation.scale[channel] + normalisation.offset[channel];
  }
};

/// What FFmpeg's libraries take once they are loaded, as measured.
constexpr std::int64_t decoder_library_bytes = 48 << 20;

/// Decodes files into Pixels, each of which stands for that many tokens. Loading throws only if this build has no
/// decoder.
SideInputLoader pixel_loader(const PixelFormat& format, std::int64_t tokens);

}  // namespace keel
