#pragma once

#include "data/media/decoder.h"
#include "data/media/pixel_format.h"
#include "data/side_inputs/side_input_type.h"

namespace keel {

/// The frames of an image or a video, at the size that a tower takes.
struct Pixels final : SideData {
  std::vector<std::uint8_t> rgb;  ///< [frames, height, width, 3]
  std::int64_t frames = 0;
  Normalisation normalisation;

  float value(std::int64_t pixel, std::int64_t channel) const {
    return static_cast<float>(rgb[3 * pixel + channel]) * normalisation.scale[channel] + normalisation.offset[channel];
  }
};

/// What FFmpeg's libraries take once they are loaded, as measured.
constexpr std::int64_t decoder_library_bytes = 48 << 20;

/// Returns what is wrong with the file, if anything. It throws only if this build has no decoder.
std::string decode_medium(const DecodeRequest& request);

/// About the most memory that decoding frames of that size takes.
std::int64_t bytes_to_decode(const PictureView& picture, bool is_video);

/// Decodes files into Pixels of one size, each of which stands for that many tokens.
SideInputLoader pixel_loader(const PixelFormat& format, std::int64_t tokens);

}  // namespace keel
