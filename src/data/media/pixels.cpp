#include "data/media/pixels.h"

#include "base/error.h"
#include "base/module.h"
#include "data/media/decoder.h"
#include "data/media/resampling.h"

namespace keel {
namespace {

auto* load_decoder() {
  constexpr std::string_view module = KEEL_FFMPEG_MODULE;
  if (module.empty()) throw failure("this build cannot read images or videos. Build keel with -DKEEL_WITH_FFMPEG=ON.");
  std::string fault;
  void* entry = find_in_module(module, "keel_decode_medium_v2", fault);
  if (entry == nullptr)
    throw failure("the reader of images does not load: {}. Install keel again, with FFmpeg.", fault);
  return reinterpret_cast<decltype(&keel_decode_medium_v2)>(entry);
}

LoadedInput decode_pixels(const std::string& path, const PixelFormat& format, std::int64_t tokens) {
  const std::int64_t frame_bytes = 3 * format.side * format.side;
  const auto pixels = std::make_shared<Pixels>();
  pixels->rgb.resize(format.frames * frame_bytes);
  pixels->frames = format.frames;
  pixels->normalisation = format.normalisation;
  LoadedInput loaded{.data = pixels, .tokens = tokens};
  const auto take = [&](std::int64_t frame, const PictureView& picture) {
    loaded.working_bytes = bytes_to_decode(picture, format.is_video);
    fit_picture(picture, format, std::span(pixels->rgb).subspan(frame * frame_bytes, frame_bytes));
  };
  const auto evenly_spaced = [wanted = format.frames](std::int64_t frames, double /*rate*/) {
    std::vector<std::int64_t> chosen(wanted);
    for (std::int64_t i = 0; i < wanted; ++i) chosen[i] = i * (frames - 1) / std::max<std::int64_t>(wanted - 1, 1);
    return chosen;
  };
  loaded.fault = decode_medium({path, format.is_video, evenly_spaced, format.most_pixels, take});
  return loaded;
}

}  // namespace

std::string decode_medium(const DecodeRequest& request) {
  std::string fault;
  load_decoder()(request, fault);
  return fault;
}

std::int64_t bytes_to_decode(const PictureView& picture, bool is_video) {
  // The frame, its RGB copy, and for a video up to 16 frames that others lean on.
  return picture.width * picture.height * (is_video ? 48 : 12);
}

SideInputLoader pixel_loader(const PixelFormat& format, std::int64_t tokens) {
  return {.load = [format, tokens](const std::string& path) { return decode_pixels(path, format, tokens); },
          .fingerprint = fmt::format("{} {} {}", tokens, format.frames, format.most_pixels)};
}

}  // namespace keel
