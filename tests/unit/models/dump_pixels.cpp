// dump_pixels FOLDER SIDE FRAMES FILE writes what a tower would be given, as fp32 [frames, side, side, 3], for
// comparison with transformers. FOLDER holds the processor's settings. With several frames, FILE is a video.
#include <iostream>

#include "data/media/pixels.h"
#include "models/vision/llava/preprocessing.h"

int main(int count, char** values) try {
  using namespace keel;
  const std::vector<std::string> arguments(values + 1, values + count);
  const std::int64_t frames = std::stoll(arguments.at(2));
  const PixelFormat shape{.is_video = frames > 1, .side = std::stoll(arguments.at(1)), .frames = frames};
  const auto make_loader = [&](const fs::path& folder, const DataConfig& data) {
    PixelFormat format = read_pixel_format(read_processor(folder, shape.is_video, data), shape);
    format.most_pixels = data.max_pixels;
    return pixel_loader(format, 1);
  };
  const SideInputType type{
      .modality = shape.is_video ? "video" : "image", .most_tokens = 1, .make_loader = make_loader};
  const LoadedInput loaded =
      SideInputReader(std::make_shared<SideInputType>(type), arguments[0], {}).load(arguments.at(3));
  if (!loaded.fault.empty()) throw bad_input("{}", loaded.fault);
  const auto& pixels = static_cast<const Pixels&>(*loaded.data);
  for (std::int64_t at = 0; at < std::ssize(pixels.rgb); ++at) {
    const float value = pixels.value(at / 3, at % 3);
    std::cout.write(reinterpret_cast<const char*>(&value), sizeof value);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
