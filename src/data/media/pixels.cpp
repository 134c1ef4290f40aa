#include "data/media/pixels.h"

#include "base/error.h"
#include "base/module.h"
#include "data/media/decoder.h"
#include "data/media/resampling.h"

namespace keel {
namespace {

// The frame, its RGB copy, and for a video up to 16 frames that others lean on.
constexpr std::int64_t working_bytes_per_image_pixel = 12;
constexpr std::int64_t working_bytes_per_video_pixel = 48;

auto* load_decoder() {
  constexpr std::string_view module = KEEL_FFMPEG_MODULE;
  if (module.empty()) throw failure("this build cannot read images or videos. Build keel with -DKEEL_WITH_FFMPEG=ON.");
  std::string fault;
  void* entry = find_in_module(module, "keel_decode_medium_v1", fault);
  if (entry == nullptr)
    throw failure("the reader of images does not load: {}. Install keel again, with FFmpeg.", fault);
  return reinterpret_cast<decltype(&keel_decode_medium_v1)>(entry);
}

LoadedInput decode_pixels(const std::string& path, const PixelFormat& format, std::int64_t tokens) {
  const std::int64_t frame_bytes = 3 * format.side * format.side;
  const auto pixels = std::make_shared<Pixels>();
  pixels->rgb.resize(format.frames * frame_bytes);
  pixels->normalisation = format.normalisation;
  LoadedInput loaded{.data = pixels, .tokens = tokens};
  const auto take = [&](std::int64_t frame, const PictureView& picture) {
    loaded.working_bytes = picture.width * picture.height *
                           (format.is_video ? working_bytes_per_video_pixel : working_bytes_per_image_pixel);
    fit_picture(picture, format, std::span(pixels->rgb).subspan(frame * frame_bytes, frame_bytes));
  };
  load_decoder()({path, format.is_video, format.frames, format.most_pixels, take}, loaded.fault);
  return loaded;
}

}  // namespace

SideInputLoader pixel_loader(const PixelFormat& format, std::int64_t tokens) {
  return {.load = [format, tokens](const std::string& path) { return decode_pixels(path, format, tokens); },
          .fingerprint = fmt::format("{} {} {}", tokens, format.frames, format.most_pixels)};
}

}  // namespace keel
